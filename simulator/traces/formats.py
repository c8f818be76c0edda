"""The text formats, and the column titles by which each is known. Case, spaces and punctuation don't count."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from slotwise.simulator.traces.columns import SECONDS, units_of

Kind = Literal["traffic", "demand"]

TIME_UNIT = f"({'|'.join(SECONDS)}|utc)?"
TIME = f"(timestamp|time|datetime|epoch|ts|t){TIME_UNIT} seconds|minutes|hours"
USED, ASKED = "(util|utili[sz]ation|usage|used|use|load|demand)?(avg|average|mean)?", "request(s|ed)?"
SHARE, CAPACITY = "(percent|percentage|pct|fraction|frac|share|ratio)?", "(capacity|total|limit)(provisioned)?"
CPU, CORES = "(v?cpus?|cores?)", "(cores|millicores|[mg]hz)?"
MEMORY, BYTES = "(memory|mem|ram)", "(bytes|[kmgt]i?b)?"
NETWORK, BPS = "(bandwidth|bw|network|net|nic)", "(throughput)?([kmg]?(bps|bits|bitps|bs|bytess))?"
# For each role, patterns for its title's key, the most trusted first, with a space between them.
ROLES: Mapping[Kind, Mapping[str, str]] = {
    "traffic": {
        "time": f"{TIME} (frametime|wscol(cls)?time)(relative|epoch|utc)?|(relative|absolute|utc|arrival|epoch)time "
        "(frame)?(time)?delta(time)?(displayed)?",
        "date": "date",
        "length": "(frame|packet|pkt|wscol(packet)?)?(length|len|size)(bytes|b)? bytes",
        "source": "(wscol(def)?|ip|ipv6)?(source|src)(ip|addr|address)?",
        "destination": "(wscol(def)?|ip|ipv6)?(destination|dest|dst)(ip|addr|address)?",
        "number": "no|(frame|wscol)?number",
        "protocol": "(wscol)?protocol",
        "info": "(wscol)?info",
        "rate": "txbratedownlink(mbps)? dlbrate dlbitrate",
        "cqi": "(dl)?cqi",
        "user": "imsi",
        "address": "",
    },
    "demand": {
        "time": TIME,
        "date": "date",
        "start": f"start(time)?{TIME_UNIT}",
        "service": "(namespace|service|container|pod|machine|host|node|server|instance|vm)(id|name)?|name|series",
        "cpu": f"{CPU}{USED}(percent|pct) cpu{USED}{SHARE} {CPU}{USED}{SHARE}{CORES} {CPU}{ASKED}{SHARE}{CORES}",
        "cpu_capacity": f"{CPU}{CAPACITY}{CORES}",
        "cpu_request": f"{CPU}{ASKED}{CORES}",
        "memory": f"{MEMORY}{USED}{SHARE} {MEMORY}{USED}{BYTES} {MEMORY}{ASKED}{SHARE}{BYTES}",
        "memory_capacity": f"{MEMORY}{CAPACITY}{BYTES}",
        "memory_request": f"{MEMORY}{ASKED}{BYTES}",
        "bandwidth": f"{NETWORK}({USED}|{ASKED}){SHARE}{BPS} {NETWORK}(in|rx|received){SHARE}{BPS}",
        "bandwidth_out": f"{NETWORK}(out|tx|transmitted){SHARE}{BPS}",
        "bandwidth_capacity": f"{NETWORK}{CAPACITY}{BPS}",
    },
}
NEEDS = {"traffic": [{"time", "length"}, {"time", "rate"}], "demand": [{"cpu"}, {"memory"}, {"bandwidth"}]}


class Format(NamedTuple):
    name: str
    # Patterns that must each match a title's key.
    signature: str = ""
    # What the publisher fixes, whatever the titles suggest.
    units: Mapping[str, str] = {}
    roles: Mapping[str, str] = {}


# Bitbrains' "Timestamp [ms]" holds seconds, and Materna gives a capacity of 0 MHz.
_ARCHIVE = {"time": "s", "memory": "kib", "memory_capacity": "kib"}
_IN_CORES = {"cpu_capacity": "cpucores", "memory": "memoryusagekb"}
_DOCKER = {"service": "name container(id)?|id", "cpu": "cpuperc(ent)?", "memory": "memusage(limit)?"}
_NET = {"bandwidth": "%", "bandwidth_out": "%"}
ALIBABA = Format("Alibaba trace", "cpuutilpercent memutilpercent netin|machineid", _NET)
DOCKER = Format("docker stats", "cpuperc|memusagelimit memusage(limit)?", {"cpu": "%core"}, _DOCKER)
FORMATS = (
    Format("Colosseum log", "txbratedownlink(mbps)?", {"rate": "mbps", "plain time": "ms"}),
    Format("srsRAN log", "dlbrate", {"rate": "bps"}),
    Format("Bitbrains or Materna trace", "cpucapacityprovisionedmhz cpuusagepercent cpucores", _ARCHIVE, _IN_CORES),
    Format("Bitbrains trace", "cpucapacityprovisionedmhz", _ARCHIVE),
    Format("drive test", "dlbitrate", {"rate": "kbps"}),
    *(ALIBABA, DOCKER, Format("table")),
)
# Alibaba publishes machine_usage.csv and container_usage.csv without a header. These are from its schema.txt.
_USAGE = "machine_id time_stamp cpu_util_percent mem_util_percent"
HEADLESS = {
    r"m_\d+": f"{_USAGE} mem_gps mkpi net_in net_out disk_io_percent",
    r"c_\d+": f"container_id {_USAGE} cpi mem_gps mpki net_in net_out disk_io_percent",
}


def name_key(title: str) -> str:
    return re.sub(r"[^a-z0-9]", "", title.lower().replace("%", "percent").replace("µ", "u"))


def recognise(titles: Sequence[str], kind: Kind) -> tuple[Format, dict[str, list[int]]]:
    """The format, and for each role that the header has, every column that its most trusted pattern matches."""
    free = dict(enumerate(map(name_key, titles)))

    def matching(pattern: str) -> list[int]:
        return [place for place, key in free.items() if re.fullmatch(pattern, key)]

    found, places = next(each for each in FORMATS if all(map(matching, each.signature.split()))), {}
    for role, patterns in ROLES[kind].items():
        if chosen := next(filter(None, map(matching, found.roles.get(role, patterns).split())), None):
            places[role] = chosen
            free = {place: key for place, key in free.items() if place not in chosen}
    return found, places


def unit_in(title: str, role: str) -> str:
    """The unit that ends a title, if it is not all of it: a column called "cores" has none."""
    key = name_key(title).replace("bitps", "bps")
    if role in ("time", "date", "start"):
        key = next(iter(re.findall(r"(?:[A-Z]?[a-z]+|[A-Z]+)(?=\W*$)", title.replace("µ", "u"))), "").lower()
        return key if key in SECONDS else ""
    return max((unit for unit in units_of(role) if unit[1:] and key[1:].endswith(name_key(unit))), key=len, default="")
