"""Wall time of the commands that write reports: `compare` at a usual size and ten times it, fresh and resumed, and
with --whole also each quick reproduction and the demo."""

import argparse
import json
import subprocess
import sys
import time
from tempfile import TemporaryDirectory


def seconds(folder: str, *arguments: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "slotwise.cli", *arguments, "--out", folder], check=True, capture_output=True)
    return round(time.perf_counter() - began, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[5, 50])
    parser.add_argument("--slots", type=int, default=10_000)
    parser.add_argument("--whole", action="store_true")
    given = parser.parse_args()
    for seeds in given.seeds:
        with TemporaryDirectory() as folder:
            compare = ("compare", "slicing-stale", f"--seeds={seeds}", f"--slots={given.slots}")
            fresh, resumed = seconds(folder, *compare), seconds(folder, *compare)
        print(json.dumps({"command": " ".join(compare), "seconds": fresh, "resumed_seconds": resumed}), flush=True)
    if given.whole:
        for command in ("reproduce cost-of-learning --quick", "reproduce llm-reward --quick", "demo"):
            with TemporaryDirectory() as folder:
                print(json.dumps({"command": command, "seconds": seconds(folder, *command.split())}), flush=True)


if __name__ == "__main__":
    main()
