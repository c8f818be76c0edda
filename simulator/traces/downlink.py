"""Which packets of a capture go towards the users. Where the packets don't show it, the user is asked."""

import ipaddress

import numpy as np

from slotwise.controller.errors import InputError
from slotwise.simulator.traces.recording import Floats, Integers, Mask
from slotwise.simulator.traces.table import Table, pd

# A host that gets this many times the bytes that it sends is taken for a user, and the reverse for a server.
LOPSIDED = 2
DNS_ANSWER_SECONDS = 1.0
# An answer this quick never crossed a network, so it comes from where the capture was made.
AT_ONCE_SECONDS = 0.002
# Packets of unknown direction are left out, up to this share of the bytes.
MOST_UNDECIDED = 0.01
# Where users are found. `is_private` won't do: it leaves out carriers' NAT, and takes in reserved ranges.
LOCAL = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "192.0.0.0/29", "fc00::/7")
LOCAL_NETWORKS = list(map(ipaddress.ip_network, LOCAL))


def find_downlink(table: Table, rows: Integers, seconds: Floats, sizes: Floats) -> tuple[Mask, str]:
    """Which of `rows`, given in time order, are downlink, and why. Each pair of hosts is decided by itself."""
    if not {"source", "destination"} <= table.columns.keys():
        return np.ones(len(rows), bool), "all packets, since the file doesn't name both ends"
    codes, spelled = pd.factorize(pd.concat([table.columns[end].cells.iloc[rows] for end in ("source", "destination")]))
    # tshark gives IPv6 its own column, and lists a tunnel's inner address last.
    merged, names = pd.factorize(spelled.str.lower().str.strip("/").str.replace(".*[,/]", "", regex=True))
    (source, destination), hosts = merged[codes].reshape(2, -1), len(names)
    if address := table.header.named.get("address"):
        return names.isin(address.lower().split("+"))[destination], f"packets to {address[:60]!r}, as --columns says"
    local, group = np.array([_scope(name) for name in names], np.int8).T
    sent, received = np.bincount(source, sizes, hosts), np.bincount(destination, sizes, hosts)
    if not (sent * received)[group == 0].any():
        return np.ones(len(rows), bool), "all packets, since they go one way only"
    pair = np.minimum(source, destination).astype(np.int64) * hosts + np.maximum(source, destination)
    _, first, pair_of = np.unique(pair, return_index=True, return_inverse=True)

    def having(role: str, pattern: str) -> Integers:
        return np.flatnonzero(table.columns[role].matches(pattern)[rows] if role in table.columns else [])

    def balance(packets: Integers) -> Integers:
        """How many more of these packets each host sends than it gets."""
        return np.bincount(source[packets], minlength=hosts) - np.bincount(destination[packets], minlength=hosts)

    def turns(packets: Integers, within_seconds: float) -> tuple[Integers, Integers]:
        """Those of the packets that the other end follows with one of its own, and those that follow."""
        packets = packets[pair_of[packets].argsort(kind="stable")]
        one, reply = packets[:-1], packets[1:]
        turned = (pair[one] == pair[reply]) & (source[one] != source[reply])
        turned &= seconds[reply] - seconds[one] < within_seconds
        return one[turned], reply[turned]

    # The end with more peers has more evidence, and all its pairs are then decided alike.
    caller, callee = source[first], destination[first]
    peers = np.bincount(np.concatenate([caller, callee]), minlength=hosts)
    hub, other = np.where(peers[caller] >= peers[callee], [caller, callee], [callee, caller])
    question, answer = turns(having("protocol", "(?i)dns"), DNS_ANSWER_SECONDS)
    at_once = balance(turns(having("protocol", "(?i)stun"), AT_ONCE_SECONDS)[1])[hub]
    takes = ((received > LOPSIDED * sent).astype(np.int8) - (sent > LOPSIDED * received))[hub]
    # Positive where the hub is the user, negative where it is the server. The first that isn't zero decides. An answer
    # repeats its question, so it is the longer. The captured end may be a server's, so the last two must not disagree.
    evidence = {
        "opens the connections": balance(having("info", r".*(\[SYN(, EC[EN], CWR)?\]|Client Hello).*"))[hub],
        "asks the DNS questions": balance(question[sizes[answer] > sizes[question]])[hub],
        "is on the private side": local[hub] - local[other],
        "answers the call's STUN checks at once": at_once * (at_once * takes >= 0),
        "receives most of the bytes": takes * (at_once == 0),
    }
    votes = np.array(list(evidence.values()))
    reason = (votes != 0).argmax(axis=0)
    vote, unicast = votes[reason, np.arange(len(hub))][pair_of], group[source] + group[destination] == 0
    down = unicast & (vote != 0) & (destination == np.where(vote > 0, hub[pair_of], other[pair_of]))
    if sizes[unknown := unicast & (vote == 0)].sum() > MOST_UNDECIDED * sizes.sum() or not down.any():
        option = table.option(address=names[np.bincount(destination, sizes * unknown).argmax()][:60])
        raise InputError(f"{table.path} doesn't show which end is the user. Name the user's address, as in:{option}")
    user_bytes = np.bincount(destination, sizes * down)
    main, more = user_bytes.argmax(), int(np.count_nonzero(user_bytes)) - 1
    why = list(evidence)[int(np.bincount(reason[pair_of], sizes * down * (destination == main)).argmax())]
    return down, f"packets to {names[main][:60]!r}, which {why}" + f", and to {more:,} more" * (more > 0)


def _scope(name: str) -> tuple[bool, bool]:
    """Whether the address is a private one, and whether it is a group's rather than a host's."""
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return False, name in ("", "broadcast", "ff:ff:ff:ff:ff:ff") or "mcast" in name
    return any(address in network for network in LOCAL_NETWORKS), address.is_multicast or name == "255.255.255.255"
