"""A real Ollama server on loopback with a small real model. All of Ollama's files stay in the folder that is given."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import snapshot_download

MODELFILE = '''FROM ./weights
TEMPLATE """{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
"""
PARAMETER stop <|im_end|>
'''


def download(repository):
    return Path(snapshot_download(repository, allow_patterns=["*.json", "model.safetensors"], ignore_patterns=["*/*"]))


class Ollama:
    def __init__(self, program, folder):
        with socket.create_server(("127.0.0.1", 0)) as vacant:
            self.port = vacant.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/v1"
        self.program, self.folder = program, folder
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "OLLAMA_MODELS": str(folder / "models"),
            "OLLAMA_HOST": f"127.0.0.1:{self.port}",
            "OLLAMA_NO_CLOUD": "1",
        }

    def create(self, name, modelfile, *flags):
        (self.folder / "Modelfile").write_text(modelfile)
        subprocess.run(
            [self.program, "create", name, *flags],
            cwd=self.folder,
            env=self.environment,
            check=True,
            capture_output=True,
        )

    def listens(self):
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0


@contextmanager
def serving(program, folder, weights, name, threads=1, quantize=""):
    """One thread by default: llama.cpp's threads spin for each other, which is very slow on a busy machine."""
    ollama = Ollama(program, folder)
    (folder / "weights").mkdir()
    for file in weights.iterdir():
        # Ollama refuses links that lead out of the model's folder.
        shutil.copy(file, folder / "weights")
    with (folder / "ollama.log").open("w") as log:
        server = subprocess.Popen(
            [program, "serve"], env=ollama.environment, stdout=log, stderr=log, start_new_session=True
        )
    try:
        deadline = time.monotonic() + 60
        while not ollama.listens():
            assert server.poll() is None and time.monotonic() < deadline, (folder / "ollama.log").read_text()
            time.sleep(0.1)
        ollama.create(name, f"{MODELFILE}PARAMETER num_thread {threads}\n", *["--quantize", quantize] * bool(quantize))
        yield ollama
    finally:
        # The group is the one that this server leads, with the runner that it started.
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()
