from slotwise.simulator.traces.columns import with_columns
from slotwise.simulator.traces.demand import read_demand


def one(path, named=None):
    (demand,), _ = read_demand(*with_columns([path], named))
    return demand


def columns(demand):
    """CPU, memory and bandwidth, as shares of the machine."""
    usage = map(demand.usage.get, ("cpu", "memory", "bandwidth"))
    return [each and each.shares.round(9).tolist() for each in usage]
