"""The time that `slotwise --help` takes, beside that of an interpreter that does nothing."""

import json
import statistics
import subprocess
import sys
import timeit
from functools import partial


def seconds(*arguments: str) -> float:
    start = partial(subprocess.run, [sys.executable, *arguments], capture_output=True, check=True)
    return round(statistics.median(timeit.repeat(start, number=1, repeat=9)), 3)


if __name__ == "__main__":
    print(json.dumps({"help_seconds": seconds("-m", "slotwise.cli", "--help"), "python_seconds": seconds("-c", "")}))
