"""Small slicing worlds, made to order or drawn by Hypothesis."""

from collections import deque
from dataclasses import replace

from hypothesis import strategies as st

from slotwise.backends.planes.spare import Spare, SpareSettings
from slotwise.backends.policies.dqn import DQN, Dqn
from slotwise.controller import Layout
from slotwise.controller.core.cell import Cell
from slotwise.controller.core.plugins import Context
from slotwise.controller.lockstep import Lockstep
from slotwise.controller.problems.slicing.problem import Slicing
from slotwise.controller.problems.slicing.settings import SlicingSettings
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.slicing import SlicingScenario

# The network and the samples of `dqn-paper`, as format 1 stores them.
PAPER_SIZES, PAPER_LAYOUT = (13, 64, 32, 3), Layout(13, 1, 2, 10, 13)


def part(name, users=8, off_to_on=0.5, on_to_off=0.5, **more):
    return {"name": name, "traffic": [{"users": users, "off_to_on": off_to_on, "on_to_off": on_to_off}], **more}


def scenario(*slices, blocks=12, **more):
    return SlicingScenario.model_validate({"blocks": blocks, "slices": slices or [part("a"), part("b")], **more})


def history(world, decide, slots):
    """Each slot's report and the decision made from it, with the world's control delay between them."""
    due = deque([(world.fallback(), 0)] * (world.spec.control_delay_slots + 1))
    for slot in range(slots):
        report = world.step(slot, *due.popleft())
        decision = decide(report)
        due.append((decision.allocation, decision.learning_blocks))
        yield report, decision


@st.composite
def scenarios(draw, count=None, may_fade=True):
    chance = st.floats(0.01, 1)
    curve = [{"latency_slots": 2, "qos": 1}, {"latency_slots": 9, "qos": 0.25}]
    slices = [
        part(
            f"s{index}",
            draw(st.integers(0, 20)),
            draw(chance),
            draw(chance),
            weight=draw(st.integers(1, 8)),
            queue_packets=draw(st.integers(1, 200)),
            deadline_slots=draw(st.none() | st.integers(0, 12)),
            qos_curve=draw(st.sampled_from([[], curve])),
            min_blocks=draw(st.integers(0, 2)),
            drops_oldest=draw(st.booleans()),
            keeps_late=draw(st.booleans()),
            channel={"least": 0.3, "greatest": 2, "coherence_slots": 20} if may_fade and draw(st.booleans()) else None,
        )
        for index in range(count or draw(st.integers(1, 5)))
    ]
    reports = {f"reports_{what}": draw(st.booleans()) for what in ("loss", "latency", "latency_range", "block_bytes")}
    blocks = draw(st.integers(2 * len(slices) + 2, 40))
    return scenario(*slices, blocks=blocks, control_delay_slots=draw(st.integers(0, 6)), **reports)


def dqn_driver(spec, seed=0, *, rule=None, spare=None, plane="spare", monitored=True, **changes):
    """A `Lockstep` of the default policy, with other settings for the rule, the plane or DQN."""
    driver = Lockstep(spec, Backends(seed=seed, plane=plane))
    problem = Slicing(spec, settings=SlicingSettings(**rule or {}))
    policy, shadow = (Dqn(Context(problem, seed), replace(DQN, **changes)) for _ in range(2))
    plane = Spare(Context(problem, seed + 1), SpareSettings(**spare)) if spare else driver.cell.plane
    driver.cell = Cell(problem, "dqn", policy, shadow, plane, monitored)
    driver.learner.trainer = policy.trainer()
    return driver
