"""Real service processes for tests. Import the fixture: `from support.service import start_service  # noqa: F401`.

    service = start_service("--policy", "rule", max_cells=3)    # flags, then settings
    service.address, service.http, service.metric("slotwise_cells"), service.wait_for("learner_ready")

`--policy rule` starts no learner, and so saves two seconds. See slotwise.cli.launch.Launched for the rest.
"""

import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from slotwise.cli.launch import Launched

# On a loaded machine, a learner of low priority would hardly run.
QUICK = {"learner_priority": "normal", "exchange_seconds": 0.05}


def launch(state_dir, *flags, command="serve", wrapper=(), **settings):
    """For fixtures of wider scope. Use it in a `with`, which kills the process at the end."""
    return Launched(state_dir, *flags, command=command, settings=QUICK | settings, wrapper=wrapper)


@pytest.fixture
def start_service(tmp_path_factory):
    with ExitStack() as stack:

        def start(*flags, state_dir=None, **settings):
            return stack.enter_context(launch(state_dir or tmp_path_factory.mktemp("service"), *flags, **settings))

        yield start


def eventually(condition, seconds=90, pause=0.02):
    """Waits until `condition()` is true, and returns that value."""
    due = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < due, f"still false after {seconds} s: {condition}"
        time.sleep(pause)
    return value


def alive(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False
