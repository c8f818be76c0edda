"""Runs inside the guest of tests/testbeds/test_cgroup_v2.py, and prints what it saw there."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from slotwise.controller.problems.edge.spec import EdgeAllocation
from support.bridge import RULE, BridgeProcess, plug_in

MIB = 2**20
PARENT = Path("/sys/fs/cgroup/shop")
WEB = PARENT / "web"
TABLE = {"slot_seconds": 0.5, "services": [{"name": "web", "cgroup": "shop/web"}]}
# It runs each line that it is sent, and answers with an empty one.
SERVICE = "import sys, time\nheld = []\nfor line in sys.stdin:\n    exec(line)\n    print(flush=True)"


def until(condition):
    while not (value := condition()):
        time.sleep(0.05)
    return value


def read(name):
    return (WEB / name).read_text().strip()


def event(name):
    return int(dict(map(str.split, read("memory.events").splitlines()))[name])


@contextmanager
def service():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-S", "-c", SERVICE], bufsize=0, **pipes) as process:
        (WEB / "cgroup.procs").write_text(str(process.pid))
        yield process


def tell(process, line):
    process.stdin.write(f"{line}\n".encode())
    assert process.stdout.readline()


def memory(folder):
    seen, testbed = {}, plug_in("cgroup", TABLE)
    # The guest keeps the cache of a host's file only while it is open.
    scan = "data.seek(0); [data.readinto(page) for _ in range(160)]"
    with service() as process:
        tell(process, f"held.append(b'x' * {24 * MIB}); page = bytearray({MIB}); data = open('{folder}/data', 'rb')")
        tell(process, scan)
        seen["bytes_with_no_limit"] = int(read("memory.current"))
        until(testbed.read)
        testbed.apply(EdgeAllocation([1.0], [0.0], [0.0]), 0)
        seen["limit_bytes"] = limit = int(until(lambda: read("memory.high").strip("max")))
        until(lambda: int(read("memory.current")) <= limit)
        tell(process, scan)
        seen["bytes_under_the_limit"], seen["times_the_limit_acted"] = int(read("memory.current")), event("high")
        testbed.restore()
        tell(process, "data.close()")

        with BridgeProcess(folder / "scratch/bridge", "cgroup", TABLE, *RULE) as bridge:
            until(lambda: bridge.saw("bridge_started") and read("memory.high") != "max")
            seen["limit_before_growth_bytes"] = int(read("memory.high"))
            tell(process, f"held.append(b'x' * {200 * MIB})")
            seen["grown_bytes"] = int(read("memory.current"))
            seen["bridge_errors"] = bridge.stop()["errors"]
    files = [read(name) for name in ("cpu.max", "memory.high", "memory.max")]
    return seen | {"exit_code": process.returncode, "oom_kills": event("oom_kill"), "files_at_the_end": files}


def cpu():
    seen, testbed = {}, plug_in("cgroup", TABLE | {"slot_seconds": 2, "manages_memory": False})
    with service() as process:
        process.stdin.write(b"while True: pass\n")
        for limit, own, parents in (("own", 0.05, "max"), ("parents", 1.0, "5000")):
            (PARENT / "cpu.max").write_text(parents)
            testbed.apply(EdgeAllocation([own], [0.0], [0.0]), 0)
            report = [until(testbed.read) for _ in range(2)][-1]
            seen[f"cores_under_{limit}_limit"] = report.applied_cpu_cores[0], report.demand_cpu_cores[0]
        process.kill()
    return seen


if __name__ == "__main__":
    for cgroup in (PARENT, WEB):
        (cgroup.parent / "cgroup.subtree_control").write_text("+cpu +memory")
        cgroup.mkdir()
    print("seen:", json.dumps(memory(Path(sys.argv[1])) | cpu()), flush=True)
