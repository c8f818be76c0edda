"""The service's own learner. It reads its settings from stdin, prints its address, and stops when stdin closes."""

import asyncio
import ctypes
import os
import signal
import sys

# For any learner, before NumPy loads. Threads only slow such small products, and with huge pages a replay that is
# nearly empty would take 2 MB.
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "NUMPY_MADVISE_HUGEPAGE": "0"}
_PR_SET_PDEATHSIG = 1


def main() -> None:
    if sys.platform == "linux":
        # A stopped or hung child would not notice stdin close.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != int(sys.argv[1]):
        return
    from slotwise.controller.learner.server import run_learner
    from slotwise.controller.logs import json_logs
    from slotwise.controller.settings.service import LearnerSettings
    from slotwise.controller.transport.listener import Listener

    # Whatever a plug-in prints goes to stderr, so that the address is all that the service reads.
    to_service = os.dup(1)
    os.dup2(2, 1)

    def announce(listener: Listener) -> None:
        asyncio.get_running_loop().add_reader(sys.stdin, listener.stopping.set)
        os.write(to_service, f"{listener.address}\n".encode())

    settings = LearnerSettings.model_validate_json(sys.stdin.readline())
    with json_logs("learner"):
        asyncio.run(run_learner(settings, announce))


if __name__ == "__main__":
    main()
