"""The text formats, and the column titles by which each is known. Case, spaces and punctuation don't count."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

Kind = Literal["traffic", "demand"]


@dataclass(frozen=True)
class Format:
    name: str
    kind: Kind
    # For each role, patterns for its title's key, the most trusted first.
    roles: Mapping[str, Sequence[str]]
    # A header is of this format if it has every role of one of these sets.
    needs: Sequence[set[str]]
    # The unit of a time that is a plain number, where the publisher fixes it.
    time_unit_seconds: float | None = None


TIME_UNIT = "(s|secs?|seconds|ms|millis|milliseconds|us|ns|min|minutes|h|hours|days|utc)?"
TIME = (f"(timestamp|time|datetime|epoch|ts|t){TIME_UNIT}", "seconds|minutes|hours")
USED = "(util|utili[sz]ation|usage|used|use|load|demand|requests?|requested)?(avg|average|mean)?"
SHARE = "(percent|percentage|pct|fraction|frac|share|ratio)?"
CAPACITY = "(capacity|total|limit)(provisioned)?"
CPU, CPU_UNIT = "(v?cpus?|cores?)", "(cores|millicores|[mg]hz)?"
MEMORY, MEMORY_UNIT = "(memory|mem|ram)", "(bytes|[kmgt]i?b)?"
NETWORK, RATE_UNIT = "(bandwidth|bw|network|net|nic)", "([kmg]?(bps|bits|bitps|bs|bytess))?"

WIRESHARK = Format(
    "Wireshark CSV export",
    "traffic",
    {
        "time": (
            *TIME,
            "(frametime|wscol(cls)?time)(relative|epoch|utc)?|(relative|absolute|utc|arrival|epoch)time",
            "(frame)?(time)?delta(time)?(displayed)?",
        ),
        "date": ("date",),
        "length": ("(frame|packet|pkt|wscol(packet)?)?(length|len|size)(bytes|b)?", "bytes"),
        "source": ("(wscol(def)?|ip)?(source|src)(ip|addr|address)?",),
        "destination": ("(wscol(def)?|ip)?(destination|dest|dst)(ip|addr|address)?",),
        "source6": ("ipv6src",),
        "destination6": ("ipv6dst",),
        "number": ("no|(frame|wscol)?number",),
        "protocol": ("(wscol)?protocol",),
        "info": ("(wscol)?info",),
    },
    [{"time", "length"}],
)
COLOSSEUM = Format(
    "Colosseum/ColO-RAN log",
    "traffic",
    {"time": TIME, "rate": ("txbratedownlink(mbps)?", "dlbrate"), "user": ("imsi",)},
    [{"time", "rate"}],
    time_unit_seconds=1e-3,
)
BITBRAINS = Format(
    "Bitbrains trace",
    "demand",
    {
        "time": TIME,
        "cpu": ("cpuusagemhz",),
        "cpu capacity": ("cpucapacityprovisionedmhz",),
        "memory": ("memoryusagekb",),
        "memory capacity": ("memorycapacityprovisionedkb",),
        "bandwidth": ("networkreceivedthroughputkbs",),
        "bandwidth out": ("networktransmittedthroughputkbs",),
    },
    [{"cpu", "cpu capacity"}, {"memory", "memory capacity"}],
    # Whatever its title, "Timestamp [ms]", says.
    time_unit_seconds=1.0,
)
ALIBABA = Format(
    "Alibaba usage trace",
    "demand",
    {
        "time": TIME,
        "machine": ("containerid", "machineid"),
        "cpu": ("cpuutilpercent",),
        "memory": ("memutilpercent",),
        "bandwidth": ("netin",),
        "bandwidth out": ("netout",),
    },
    [{"cpu", "memory", "bandwidth"}, {"cpu", "memory", "machine"}],
    time_unit_seconds=1.0,
)
PLAIN = Format(
    "CSV of demand",
    "demand",
    {
        "time": TIME,
        "date": ("date",),
        "start": (f"start(time)?{TIME_UNIT}",),
        "machine": ("(service|container|pod|machine|host|node|server|instance|vm)(id|name)?",),
        "cpu": (f"{CPU}{USED}(percent|pct)", f"cpu{USED}{SHARE}", f"{CPU}{USED}{SHARE}{CPU_UNIT}"),
        "cpu capacity": (f"{CPU}{CAPACITY}{CPU_UNIT}",),
        "memory": (f"{MEMORY}{USED}{SHARE}", f"{MEMORY}{USED}{MEMORY_UNIT}"),
        "memory capacity": (f"{MEMORY}{CAPACITY}{MEMORY_UNIT}",),
        "bandwidth": (f"{NETWORK}{USED}{SHARE}{RATE_UNIT}", f"{NETWORK}(in|rx|received){SHARE}{RATE_UNIT}"),
        "bandwidth out": (f"{NETWORK}(out|tx|transmitted){SHARE}{RATE_UNIT}",),
        "bandwidth capacity": (f"{NETWORK}{CAPACITY}{RATE_UNIT}",),
    },
    [{"cpu"}, {"memory"}, {"bandwidth"}],
)
FORMATS = (COLOSSEUM, BITBRAINS, ALIBABA, WIRESHARK, PLAIN)

# Alibaba publishes machine_usage.csv and container_usage.csv without a header. These are from its schema.txt.
_USAGE = ["machine_id", "time_stamp", "cpu_util_percent", "mem_util_percent"]
_MACHINE_USAGE = [*_USAGE, "mem_gps", "mkpi", "net_in", "net_out", "disk_io_percent"]
_CONTAINER_USAGE = ["container_id", *_USAGE, "cpi", "mem_gps", "mpki", "net_in", "net_out", "disk_io_percent"]


def name_key(title: str) -> str:
    return re.sub(r"[^a-z0-9]", "", title.lower().replace("%", "percent").replace("µ", "u"))


def recognise(titles: Sequence[str], wanted: Kind) -> tuple[Format, dict[str, int]] | None:
    """The format of this header, and the position of each role that it has."""
    keys = {name_key(title): place for place, title in reversed(list(enumerate(titles)))}
    for candidate in sorted(FORMATS, key=lambda each: each.kind != wanted):
        places = {}
        for role, patterns in candidate.roles.items():
            for pattern in patterns:
                if matching := [keys[key] for key in filter(re.compile(pattern).fullmatch, keys)]:
                    places[role] = min(matching)
                    break
        if any(needed <= places.keys() for needed in candidate.needs):
            return candidate, places
    return None


def headless_names(row: Sequence[str]) -> list[str] | None:
    """The titles of a published file that has none, if this is one of its rows."""
    for prefix, names in (("m", _MACHINE_USAGE), ("c", _CONTAINER_USAGE)):
        if len(row) >= len(names) and not any(row[len(names) :]) and re.fullmatch(rf"{prefix}_\d+", row[0]):
            return names
    return None
