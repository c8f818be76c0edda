"""Small quota cells, and a way to run them."""

from contextlib import closing

from slotwise.controller import Backends, Lockstep, QuotaAllocation
from slotwise.simulator.loop import simulate
from slotwise.simulator.quota.scenario import QuotaScenario

# On the best channel and without fading, a share of the cell is that share of link_bps.
CLEAR = {"cqi": 15, "fading_cqi": 0}


def tcp(name, count=1, *, slas=(), **more):
    return {"name": name, "slas": slas, "ues": [{"count": count, "traffic": "tcp", **CLEAR, **more}]}


def urgent(name="urgent", *, weight=1, **more):
    ues = {"count": 2, "traffic": "bursty", "mbps": 6, "burst_bytes": 9000, **CLEAR, **more}
    return {"name": name, "slas": [{"latency_ms": 10, "weight": weight, "uplink": "uplink" in more}], "ues": [ues]}


def cell(*slices, **more):
    return QuotaScenario.model_validate({"blocks": 50, "link_bps": 100e6, "seconds": 20, "slices": slices, **more})


def under(scenario, least, most=None, dedicated=None, seed=0, learning_blocks=0, traces=()):
    """The figures and the reports under a quota that never moves."""
    world = scenario.world(seed, traces)
    start, quota = world.counts(), QuotaAllocation(least, most or [1.0] * len(least), dedicated or [0.0] * len(least))
    reports = [world.step(slot, quota, learning_blocks) for slot in range(world.natural_slots)]
    return world.figures(start, world.counts(), len(reports)), reports


def controlled(scenario, policy="rule", seed=0, **backends):
    """The result, and the cell as the run left it."""
    world = scenario.world(seed)
    with closing(Lockstep(world.spec, Backends(policy=policy, seed=seed, **backends))) as driver:
        return simulate(world, driver, world.natural_slots, points=4), driver.cell


def by_slice(figures, name):
    return [row[name] for row in figures["slices"].values()]
