"""Which packets of a capture go towards the users. No address is known beforehand."""

import ipaddress
from collections import Counter
from typing import Any

import numpy as np

from slotwise.simulator.traces.column import Floats, Mask, compute
from slotwise.simulator.traces.table import Table

# A host that gets this many times the bytes that it sends is taken for a user, and the reverse for a server.
LOPSIDED = 2
# Behind a carrier's NAT. `ipaddress` calls these neither private nor global, like some reserved ranges.
LOCAL_NETWORKS = [
    ipaddress.ip_network(network)
    for network in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "192.0.0.0/29", "fc00::/7")
]
ADDRESS_ROLES = ("source", "destination", "source6", "destination6")


def _opens(info: Any) -> Any:
    return compute.match_substring_regex(info, r"\[SYN(, EC[EN], CWR)?\]|Client Hello")


def _is_dns(protocol: Any) -> Any:
    return compute.equal(compute.ascii_upper(protocol), "DNS")


# All that is kept of these columns.
SHRINK = {"info": _opens, "protocol": _is_dns, **dict.fromkeys(ADDRESS_ROLES, compute.dictionary_encode)}


def find_downlink(table: Table, rows: Any, sizes: Floats) -> tuple[Mask, str]:
    """Which of `rows`, given in time order, are downlink, and why. Each pair of hosts is decided by itself."""
    if (
        not {"source", "destination"} <= table.columns.keys()
        and not {"source6", "destination6"} <= table.columns.keys()
    ):
        return np.ones(len(rows), bool), "all packets, since the file doesn't name both ends"
    codes: dict[str, int] = {"": 0}
    source, destination = (_hosts(table, role, codes)[rows] for role in ("source", "destination"))
    names, hosts = list(codes), len(codes)
    sent, received = np.bincount(source, sizes, hosts), np.bincount(destination, sizes, hosts)
    if not (sent * received)[1:].any():
        return np.ones(len(rows), bool), "all packets, since they go one way only"

    pairs = np.minimum(source, destination).astype(np.int64) * hosts + np.maximum(source, destination)
    _, first, pair_of = np.unique(pairs, return_index=True, return_inverse=True)
    caller, callee = source[first], destination[first]
    opening = np.asarray(table.columns["info"].cells)[rows] if "info" in table.columns else np.zeros(len(rows), bool)
    if "protocol" in table.columns:
        # The first DNS packet between two hosts is a question.
        dns = np.flatnonzero(np.asarray(table.columns["protocol"].cells)[rows])
        opening[dns[np.unique(pair_of[dns], return_index=True)[1]]] = True
    opens = np.bincount(source[opening], minlength=hosts) - np.bincount(destination[opening], minlength=hosts)

    # The end with more peers has more evidence, and all its pairs are then decided alike.
    peers = np.bincount(np.concatenate([caller, callee]), minlength=hosts)
    hub = np.where(peers[caller] >= peers[callee], caller, callee)
    other = caller + callee - hub
    local, group = np.array([_scope(name) for name in names], np.int8).T
    takes = (received > LOPSIDED * sent).astype(np.int8) - (sent > LOPSIDED * received)
    spoke_first = np.bincount(caller, minlength=hosts) - np.bincount(callee, minlength=hosts)
    # Positive where the hub is the user, negative where it is the server. The first that isn't zero decides.
    evidence = {
        "opens the connections or asks DNS": opens[hub],
        "is on the private side": local[hub] - local[other],
        "receives most of the bytes": takes[hub],
        "speaks first": np.where(spoke_first[hub] >= 0, 1, -1),
    }
    votes = np.array(list(evidence.values()))
    reason = (votes != 0).argmax(axis=0)
    user = np.where(votes[reason, np.arange(len(hub))] > 0, hub, other)
    down = (destination == user[pair_of]) & (group[destination] == 0) & (source > 0)
    if not down.any():
        return np.ones(len(rows), bool), "all packets, since none goes to one user"

    pair_bytes = np.bincount(pair_of[down], sizes[down], len(hub))
    users = Counter(dict(enumerate(np.bincount(user, pair_bytes).tolist())))
    main, count = users.most_common(1)[0][0], len(+users)
    why = list(evidence)[int(np.bincount(reason, pair_bytes * (user == main)).argmax())]
    others = f", and to {count - 1:,} more" if count > 1 else ""
    return down, f"packets to {names[main][:60]!r}, which {why}{others}"


def _hosts(table: Table, role: str, codes: dict[str, int]) -> Any:
    """Each row's host as a code. tshark gives IPv6 its own column, and lists a tunnel's inner address last."""
    hosts = np.zeros(table.rows, np.int32)
    for column in filter(None, (table.columns.get(role), table.columns.get(f"{role}6"))):
        labels, names = column.labels()
        found = np.array([codes.setdefault(name.lower().rpartition(",")[2], len(codes)) for name in names], np.int32)
        hosts = np.where(hosts > 0, hosts, found[labels])
    return hosts


def _scope(name: str) -> tuple[bool, bool]:
    """Whether the address is a private one, and whether it is a group's rather than a host's."""
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return False, name in ("", "broadcast", "ff:ff:ff:ff:ff:ff") or "mcast" in name
    return any(address in network for network in LOCAL_NETWORKS), address.is_multicast or name == "255.255.255.255"
