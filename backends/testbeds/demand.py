"""What a service wants, from what can be seen of it under its limits."""

# Below this share of throttled periods, the work that had to wait was done within the slot.
CAUGHT_UP_SHARE = 0.8
# A service that is held below its working set stalls, and a watchdog such as systemd-oomd would then kill it. So its
# demand includes room to grow until the next slot, and whatever is decided, its limit leaves at least half of that.
GROWTH_SHARE = 0.25
GROWTH_BYTES = 32 * 2**20
# An idle service must be able to answer a request before the next slot notices it.
FLOOR_CORES = 0.1


def denied(used: float, throttled_share: float) -> float:
    """The CPU that was wanted beyond `used`, in its unit, given the share of CFS periods that were throttled.

    Throttled time is waiting, and not work left undone: a burst that is spread over a few periods still gets all that
    it needs. Only a cgroup that is out of quota in nearly every period has more to do. How much more can't be seen, so
    its demand doubles until the throttling ends.
    """
    return used * min(max(throttled_share - CAUGHT_UP_SHARE, 0) / (1 - CAUGHT_UP_SHARE), 1)


def with_room(working_set_bytes: float, share: float = 1.0) -> float:
    return working_set_bytes + share * (GROWTH_SHARE * working_set_bytes + GROWTH_BYTES)
