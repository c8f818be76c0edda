"""Reads and changes the HTB classes of one interface, over an open netlink socket."""

import errno
import os
import struct
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from slotwise.controller.bridge.testbed import TestbedError
from slotwise.controller.errors import InputError, needs_extra

with needs_extra("bridges", "the linux-tc bridge"):
    from pyroute2 import IPRoute, NetlinkError
    from pyroute2.netlink import NLM_F_ACK, NLM_F_REQUEST, nla, nlmsg
    from pyroute2.netlink.rtnl import RTM_NEWTCLASS
    from pyroute2.netlink.rtnl.tcmsg import sched_htb, tcmsg

# The kernel's tc_htb_opt, by pyroute2's names. Rates are in bytes a second, and bursts (`buffer`) in ticks of time.
Settings = dict[str, int]
HTB_FIELDS: dict[str, str] = dict(sched_htb.options.htb_parms.fields)
HTB_OPT = struct.Struct("".join(HTB_FIELDS.values()))
# Of the kernel's tc_stats: bytes and drops so far, then the buffers and bytes that are queued. With segmentation
# offload a buffer is up to 64 kB of packets. Drops count buffers, so its count of packets can't give their size.
TC_STATS = struct.Struct("Q4xI12xII")
# Of tc_htb_xstats: the buffers sent so far on the class's own rate, and on a borrowed one.
HTB_XSTATS = struct.Struct("II")
LARGEST = 2**32 - 1
NO_PARENT = 2**32 - 1
ETHERNET_BYTES = 14
TICKS_A_SECOND = 1e9 / 64
# A class needs a burst that lasts from one timer to the next to reach its rate.
LEAST_BURST_SECONDS = 0.002


@dataclass(slots=True)
class HtbClass:
    parent: int
    settings: Settings
    sent_bytes: int
    dropped_buffers: int
    queued_buffers: int
    queued_bytes: int
    sent_buffers: int


class _ClassMessage(nlmsg):  # type: ignore[misc]
    """A tcmsg whose structs stay bytes. pyroute2's own goes field by field, and works out unsent rate tables."""

    fields = tcmsg.fields
    nla_map = (
        ("TCA_UNSPEC", "none"),
        ("TCA_KIND", "asciiz"),
        ("TCA_OPTIONS", "Options"),
        ("TCA_STATS", "cdata"),
        ("TCA_XSTATS", "cdata"),
    )

    class Options(nla):  # type: ignore[misc]
        nla_map = (("TCA_HTB_UNSPEC", "none"), ("TCA_HTB_PARMS", "cdata"))


def handle_of(class_id: str) -> int:
    major, minor = class_id.split(":")
    return int(major, 16) << 16 | int(minor, 16)


def at_rate(found: Settings, rate: float, ceiling: float = LARGEST) -> Settings:
    """The class at another rate, with the same burst in bytes. If it could borrow it still can, up to `ceiling`."""
    changed = found | {"rate": min(max(round(rate), 1), LARGEST)}
    changed["ceil"] = max(min(found["ceil"], round(ceiling)) if found["ceil"] > found["rate"] else 0, changed["rate"])
    for burst, speed in (("buffer", "rate"), ("cbuffer", "ceil")):
        ticks = max(found[burst] * found[speed] / changed[speed], LEAST_BURST_SECONDS * TICKS_A_SECOND)
        changed[burst] = min(round(ticks), LARGEST)
    return changed


class Htb:
    def __init__(self, interface: str) -> None:
        self._interface = interface
        self._netlink = IPRoute()
        self._netlink.register_policy(RTM_NEWTCLASS, _ClassMessage)
        if not (indexes := self._netlink.link_lookup(ifname=interface)):
            self.close()
            raise InputError(f"there is no interface {interface!r} in this network namespace")
        self.index: int = indexes[0]
        self.frame_bytes: int = next(iter(self._netlink.get_links(self.index))).get("IFLA_MTU") + ETHERNET_BYTES

    def classes(self, handles: Collection[int]) -> dict[int, HtbClass]:
        """Those of them that exist. Attributes are decoded as they are read, so the other classes cost little."""
        try:
            messages = list(self._netlink.get_classes(self.index))
        except NetlinkError as error:
            raise TestbedError(f"can't read the classes of {self._interface}: {os.strerror(error.code)}") from None
        wanted = (each for each in messages if each["handle"] in handles and each.get_attr("TCA_KIND") == "htb")
        return {each["handle"]: _read_class(each) for each in wanted}

    def byte_limits(self) -> dict[int, int]:
        """The size of each bfifo, by the handle of its class."""
        return {
            each["parent"]: struct.unpack("I", bytes.fromhex(each.get("TCA_OPTIONS").replace(":", "")))[0]
            for each in self._netlink.get_qdiscs(self.index)
            if each.get("TCA_KIND") == "bfifo"
        }

    def change(self, handle: int, parent: int, settings: Settings) -> None:
        """pyroute2's own call would reset what it is not told, such as the link layer, so this sends every field."""
        message = _ClassMessage()
        message.update(index=self.index, handle=handle, parent=parent)
        packed = HTB_OPT.pack(*(settings[name] for name in HTB_FIELDS))
        message["attrs"] = [["TCA_KIND", "htb"], ["TCA_OPTIONS", {"attrs": [["TCA_HTB_PARMS", packed]]}]]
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
    settings = dict(zip(HTB_FIELDS, HTB_OPT.unpack(message.get_attr("TCA_OPTIONS").get_attr("TCA_HTB_PARMS"))))
    sent_bytes, dropped, queued, queued_bytes = TC_STATS.unpack_from(message.get_attr("TCA_STATS"))
    sent = sum(HTB_XSTATS.unpack_from(message.get_attr("TCA_XSTATS")))
    return HtbClass(message["parent"], settings, sent_bytes, dropped, queued, queued_bytes, sent)
