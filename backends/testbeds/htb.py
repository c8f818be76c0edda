"""Reads and changes the HTB classes of one interface, over an open netlink socket."""

import errno
import os
import struct
from dataclasses import dataclass
from typing import Any

from slotwise.controller.bridge.testbed import TestbedError
from slotwise.controller.errors import InputError, needs_extra

with needs_extra("bridges", "the linux-tc bridge"):
    from pyroute2 import IPRoute, NetlinkError
    from pyroute2.netlink import NLM_F_ACK, NLM_F_REQUEST
    from pyroute2.netlink.rtnl import RTM_NEWTCLASS
    from pyroute2.netlink.rtnl.tcmsg import tcmsg

# The kernel's tc_htb_opt, by pyroute2's names. Rates are in bytes a second, and bursts (`buffer`) in ticks of time.
Settings = dict[str, int]
LARGEST = 2**32 - 1
ETHERNET_BYTES = 14
TICKS_A_SECOND = 1e9 / 64
# A class needs a burst that lasts from one timer to the next to reach its rate.
LEAST_BURST_SECONDS = 0.002


@dataclass(slots=True)
class HtbClass:
    parent: int
    settings: Settings
    sent_bytes: int
    sent_packets: int
    queued_bytes: int
    queued_packets: int
    dropped_packets: int


def handle_of(class_id: str) -> int:
    major, minor = class_id.split(":")
    return int(major, 16) << 16 | int(minor, 16)


def at_rate(found: Settings, rate: float) -> Settings:
    """The class at another rate. It keeps its burst in bytes; and its ceiling, if it was allowed to borrow."""
    changed = found | {"rate": min(max(round(rate), 1), LARGEST)}
    changed["ceil"] = max(found["ceil"], changed["rate"]) if found["ceil"] > found["rate"] else changed["rate"]
    for burst, speed in (("buffer", "rate"), ("cbuffer", "ceil")):
        ticks = max(found[burst] * found[speed] / changed[speed], LEAST_BURST_SECONDS * TICKS_A_SECOND)
        changed[burst] = min(round(ticks), LARGEST)
    return changed


class Htb:
    def __init__(self, interface: str) -> None:
        self._interface = interface
        self._netlink = IPRoute()
        if not (indexes := self._netlink.link_lookup(ifname=interface)):
            self.close()
            raise InputError(f"there is no interface {interface!r} in this network namespace")
        self.index: int = indexes[0]
        self.frame_bytes: int = next(iter(self._netlink.get_links(self.index))).get("IFLA_MTU") + ETHERNET_BYTES

    def classes(self) -> dict[int, HtbClass]:
        """By handle."""
        try:
            messages = list(self._netlink.get_classes(self.index))
        except NetlinkError as error:
            raise TestbedError(f"can't read the classes of {self._interface}: {os.strerror(error.code)}") from None
        return {each["handle"]: _read_class(each) for each in messages if each.get("TCA_KIND") == "htb"}

    def byte_limits(self) -> dict[int, int]:
        """The size of each bfifo, by the handle of its class."""
        return {
            each["parent"]: struct.unpack("I", bytes.fromhex(each.get("TCA_OPTIONS").replace(":", "")))[0]
            for each in self._netlink.get_qdiscs(self.index)
            if each.get("TCA_KIND") == "bfifo"
        }

    def change(self, handle: int, parent: int, settings: Settings) -> None:
        """pyroute2's own call would reset what it is not told, such as the link layer, so this sends every field."""
        message = tcmsg()
        message.update(index=self.index, handle=handle, parent=parent)
        message["attrs"] = [["TCA_KIND", "htb"], ["TCA_OPTIONS", {"attrs": [["TCA_HTB_PARMS", dict(settings)]]}]]
        message["header"].update(type=RTM_NEWTCLASS, flags=NLM_F_REQUEST | NLM_F_ACK)
        try:
            self._netlink.nlm_request_batch([message])
        except NetlinkError as error:
            if error.code == errno.EPERM:
                raise InputError("changing a class needs root, or the capability CAP_NET_ADMIN") from None
            name = f"{handle >> 16:x}:{handle & 0xFFFF:x}"
            raise TestbedError(f"can't change class {name} of {self._interface}: {os.strerror(error.code)}") from None

    def close(self) -> None:
        self._netlink.close()


def _read_class(message: Any) -> HtbClass:
    options = message.get("TCA_OPTIONS").get("TCA_HTB_PARMS")
    sent, queue = (message.get("TCA_STATS2").get(name) for name in ("TCA_STATS_BASIC", "TCA_STATS_QUEUE"))
    settings = {name: options[name] for name, _ in options.fields}
    return HtbClass(
        message["parent"], settings, sent["bytes"], sent["packets"], queue["backlog"], queue["qlen"], queue["drops"]
    )
