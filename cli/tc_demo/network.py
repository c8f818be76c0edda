"""The demo's two hosts, and the queues between them. Each lane is a pair of classes that gets the same packets."""

import json
import socket
import subprocess
import sys
from dataclasses import dataclass

from slotwise.controller.errors import SlotwiseError

INTERFACE = "near0"
# Addresses for documentation, which exist only inside the demo's namespaces.
NEAR, FAR = "192.0.2.1", "192.0.2.2"
LINK_BPS = 12_000_000
QUEUE_BYTES = 225_000
LEARNING = 0x30
SLICES = ("video", "sensors")


@dataclass(frozen=True)
class Lane:
    name: str
    # The minor number of its first class. A class's packets go to the UDP port of the same number.
    minor: int
    percents: tuple[int, int]
    borrows: bool = False

    @property
    def minors(self) -> range:
        return range(self.minor, self.minor + len(SLICES))


CONTROLLED = Lane("the controller", 0x1010, (49, 49))
RULE = Lane("the plain rule", 0x1020, (50, 50))
FIXED = [
    Lane(f"a fixed split of {first}/{100 - first}", 0x2000 + first, (first, 100 - first)) for first in range(20, 90, 10)
]
LANES = [CONTROLLED, RULE, *FIXED, Lane("HTB's own borrowing", 0x1030, (50, 50), borrows=True)]


def build() -> list[str]:
    """Returns the words that run a command on the far host."""
    if [name for _, name in socket.if_nameindex() if name != "lo" and _is_up(name)]:
        raise SlotwiseError("the demo runs only in a new network namespace; use `slotwise bridge linux-tc --demo`")
    holder = subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; exec sleep infinity"], stdout=subprocess.PIPE)
    assert holder.stdout
    holder.stdout.readline()
    far = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
    _batch(["ip"], [f"link add {INTERFACE} type veth peer name far0 netns {holder.pid}"])
    for prefix, interface, address in (([], INTERFACE, NEAR), (far, "far0", FAR)):
        _batch(
            [*prefix, "ip"], ["link set lo up", f"addr add {address}/30 dev {interface}", f"link set {interface} up"]
        )

    # Whatever no filter claims, which is the connection to the learner, takes the learning class.
    lines = [f"qdisc add dev {INTERFACE} root handle 1: htb default {LEARNING:x}", _class(LEARNING, 0, 2, 2)]
    for lane in LANES:
        parent = lane.minor + 0xF if lane.borrows else 0
        if lane.borrows:
            lines.append(_class(parent, 0, 100, 100))
        for minor, percent in zip(lane.minors, lane.percents):
            match = f"match ip protocol 17 0xff match ip dport {minor} 0xffff"
            lines += [
                _class(minor, parent, percent, 100 if lane.borrows else percent),
                f"qdisc add dev {INTERFACE} parent 1:{minor:x} bfifo limit {QUEUE_BYTES}",
                f"filter add dev {INTERFACE} parent 1: protocol ip prio 1 u32 {match} flowid 1:{minor:x}",
            ]
    _batch(["tc"], [*lines, f"qdisc add dev {INTERFACE} parent 1:{LEARNING:x} bfifo limit 1000000"])
    return far


def description(lane: Lane) -> str:
    """The TOML file that a user would write for this lane."""
    text = f'cell_id = "demo"\ninterface = "{INTERFACE}"\nslot_seconds = 0.03\n'
    if lane is CONTROLLED:
        text += f'learning_class = "1:{LEARNING:x}"\n'
    return text + "".join(
        f'[[slices]]\nname = "{name}"\nclass = "1:{minor:x}"\n' for name, minor in zip(SLICES, lane.minors)
    )


def queues() -> dict[int, dict[str, int]]:
    """The kernel's counts as `tc` shows them, by the minor number of the class."""
    shown = json.loads(subprocess.check_output(["tc", "-s", "-j", "qdisc", "show", "dev", INTERFACE]))
    return {int(each["parent"].split(":")[1], 16): each for each in shown if each["kind"] == "bfifo"}


def _is_up(interface: str) -> bool:
    """A new namespace has the tunnel devices of whichever modules are loaded, all down."""
    return bool(subprocess.check_output(["ip", "link", "show", "up", "dev", interface]))


def _class(minor: int, parent: int, percent: int, ceiling_percent: int) -> str:
    rates = f"rate {LINK_BPS * percent // 100} ceil {LINK_BPS * ceiling_percent // 100}"
    bursts = "burst 6000 cburst 6000 quantum 1500"
    return f"class add dev {INTERFACE} parent 1:{parent:x} classid 1:{minor:x} htb {rates} {bursts}"


def _batch(program: list[str], lines: list[str]) -> None:
    if subprocess.run([*program, "-batch", "-"], input="\n".join(lines), text=True, stdout=sys.stderr).returncode:
        raise SlotwiseError("could not build the demo's network, which needs veth, HTB and u32 in the kernel")
