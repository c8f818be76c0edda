"""The CPU time that each bridge takes a slot, with the rule embedded, for 2 and 20 slices or services.

It needs root, and cgroup v1. EdgeRIC and srsRAN are test doubles, with two UEs a slice.
"""

import argparse
import json
import random
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import edgeric, srsran
from support.bridge import RULE, BridgeProcess
from support.gnb_scheduler import Ue
from support.kernel import Host, own_cgroups
from support.service import eventually

SLOT_SECONDS = 0.01


def on_linux_tc(stack, folder, names):
    """The queues are idle, so the policy `random` is used to make each slot change the rates."""
    host = stack.enter_context(Host())
    slices = [{"name": name, "class": f"1:{100 + index}"} for index, name in enumerate(names)]
    lines = [f"class add dev eth0 parent 1: classid {part['class']} htb rate 100mbit quantum 1500" for part in slices]
    host.run("tc", "-batch", "-", input="\n".join(lines))
    return {"interface": "eth0", "slices": slices}, ("--embedded", "--policy", "random"), host.enter, lambda: None


def on_cgroup(stack, folder, names):
    stack.enter_context(own_cgroups(folder / "cgroups", *names))
    table = {"root": str(folder / "cgroups"), "services": [{"name": name, "cgroup": name} for name in names]}
    return table, ("--embedded", "--policy", "random"), (), lambda: None


def on_edgeric(stack, folder, names):
    gnb = stack.enter_context(edgeric.Gnb(folder, "25.10"))
    gnb.ues = {0x4601 + index: Ue(3000 // len(names)) for index in range(2 * len(names))}
    return gnb.table | {"slices": [{"name": name, "seats": 2} for name in names]}, RULE, (), lambda: gnb.slot(0)


def on_srsran(stack, folder, names):
    gnb = stack.enter_context(srsran.Gnb(dict.fromkeys(range(len(names)), (0, 100)), 273, 100, SLOT_SECONDS))
    gnb.downlink.ues = {0x4601 + index: Ue(sd=index // 2) for index in range(2 * len(names))}

    def period():
        for ue in gnb.downlink.ues.values():
            ue.arriving = random.randrange(25_000 // len(names))
        gnb.period()

    slas = [{"latency_ms": 10}]
    slices = [{"name": name, "sst": 1, "sd": index, "seats": 2, "slas": slas} for index, name in enumerate(names)]
    return gnb.table | {"slices": slices}, RULE, (), period


TESTBEDS = {"linux-tc": on_linux_tc, "cgroup": on_cgroup, "edgeric": on_edgeric, "srsran": on_srsran}


def measure(name, units, seconds):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        table, flags, wrapper, drive = TESTBEDS[name](stack, folder, [f"unit{index}" for index in range(units)])
        table |= {"slot_seconds": SLOT_SECONDS}
        bridge = stack.enter_context(BridgeProcess(folder / "bridge", name, table, *flags, wrapper=wrapper))
        eventually(lambda: bridge.saw("bridge_started"))

        def cpu_ns():
            threads = Path(f"/proc/{bridge.process.pid}/task").glob("*/schedstat")
            return sum(int(thread.read_text().split()[0]) for thread in threads)

        before, end = cpu_ns(), time.monotonic() + seconds
        while time.monotonic() < end:
            drive()
            time.sleep(SLOT_SECONDS * 0.9)
        spent = cpu_ns() - before
        return round(spent / 1000 / bridge.stop()["reports"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="for each of the eight runs")
    seconds = parser.parse_args().seconds
    runs = [(name, units) for name in TESTBEDS for units in (2, 20)]
    print(json.dumps([{"bridge": n, "units": u, "cpu_us_a_slot": measure(n, u, seconds)} for n, u in runs]))
