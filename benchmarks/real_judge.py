"""Trains `sac` on the labels of a small real model, whatever its judge test says, and prints its answers.

Ollama serves the model on loopback, unless --url names a server that is running already.
"""

import argparse
import json
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from slotwise.backends.rewards.label_store import read_labels
from slotwise.controller.settings.backends import Backends

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.intents import run_edge
from support.ollama import download, serving


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct", help="a ChatML model at Hugging Face")
    parser.add_argument("--url")
    parser.add_argument("--quantize", default="q4_K_M", help="empty for 16 bits")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--slots", type=int, default=5000)
    parser.add_argument("--intent", default="")
    parser.add_argument("--state-dir", type=Path, help="where to keep the labels")
    given = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        judge = {"llm_url": given.url, "llm_model": given.model}
        if not given.url:
            program = shutil.which("ollama") or sys.exit("this needs the program ollama on the PATH")
            server = serving(program, folder, download(given.model), "judge", given.threads, given.quantize)
            judge = {"llm_url": stack.enter_context(server).url, "llm_model": "judge"}
        patient = {"llm_timeout_seconds": 3600, "llm_min_agreement": 0, "llm_concurrency": 1}
        backends = Backends(reward="llm", intent=given.intent, state_dir=given.state_dir or folder, **judge, **patient)
        figures = run_edge("edge-paper", backends, given.slots)
        for label in read_labels(backends.state_dir, None, "", 1000):
            print(json.dumps({name: label[name] for name in ("kind", "question", "score", "reasoning")}))
        print(json.dumps({"model": given.model, **figures}))


if __name__ == "__main__":
    main()
