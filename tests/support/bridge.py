"""Real `slotwise bridge` processes for tests, and the example descriptions that they start from."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

from slotwise.controller.bridge.testbed import Description
from slotwise.controller.core.plugins import find

EXAMPLES = Path(__file__).parents[2] / "examples/bridges"
RULE = ("--embedded", "--policy", "rule")


def example(name, **changes):
    return tomllib.loads((EXAMPLES / f"{name}.toml").read_text()) | changes


def plug_in(name, table):
    return find("testbeds", name)(Description({"cell_id": name, **table}, "the file"))


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {as_toml(each)}" for key, each in value.items()) + "}"
    return f"[{', '.join(map(as_toml, value))}]" if isinstance(value, list) else json.dumps(value)


class BridgeProcess:
    def __init__(self, folder, name, table, *flags, wrapper=(), **settings):
        """Bridges that are given the same folder share a state folder."""
        folder.mkdir(exist_ok=True)
        file = folder / f"{len(list(folder.glob('*.toml')))}.toml"
        file.write_text("".join(f"{key} = {as_toml(value)}\n" for key, value in table.items()))
        self._log = file.with_suffix(".log")
        chosen = {"listen": "127.0.0.1:0", "http": "127.0.0.1:0", "state_dir": folder / "state", **settings}
        command = [*wrapper, sys.executable, "-m", "slotwise.cli", "bridge", name, file, "--json", *flags]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*map(str, command)],
                env=os.environ | {f"SLOTWISE_{key.upper()}": str(value) for key, value in chosen.items()},
                stdout=subprocess.PIPE,
                stderr=log,
            )

    @property
    def log(self):
        return self._log.read_text()

    def events(self, name):
        lines = [line for line in self.log.splitlines(keepends=True) if line.endswith("\n")]
        return [json.loads(line) for line in lines if f'"event": "{name}"' in line]

    def saw(self, name, count=1):
        """For waiting: it fails at once if the bridge has ended."""
        assert self.process.poll() is None, self.log
        return len(self.events(name)) >= count

    def stop(self):
        """Sends SIGTERM, and returns the summary."""
        self.process.terminate()
        output = self.process.communicate(timeout=120)[0]
        assert self.process.returncode == 0, self.log
        return json.loads(output)

    def failure(self):
        """Waits for it to fail, and returns its last words."""
        assert self.process.wait(120) == 1 and "Traceback" not in self.log, self.log
        return self.log.splitlines()[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()
