"""A message's cells are decided together, and what can wait is done after the reply."""

import asyncio
import gc
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slotwise.controller.assembly import build_cell, build_learner
from slotwise.controller.core.cell import Mode
from slotwise.controller.core.messages import Weights
from slotwise.controller.errors import ReportError
from slotwise.controller.service.answers import Answers
from slotwise.controller.service.cells import Cells
from slotwise.controller.service.pauses import Pauses
from slotwise.controller.service.served import MOST_SAMPLED_SLOTS, TURN_REPORTS, CellRecord, ServedCell, SharedPolicy
from slotwise.controller.settings.service import ServiceSettings
from slotwise.controller.transport.access import Caller
from slotwise.controller.transport.wire import CODECS
from slotwise.proto.v1 import controller_pb2 as pb
from support.history import marked_report, marked_spec

CODEC, HOLDER = CODECS["slicing"], ("", "")
SETTINGS = ServiceSettings(policy="dqn-paper", plane="out-of-band")


@pytest.fixture(scope="module")
def weights():
    """Two sets at random."""
    shaped, rng = build_learner(marked_spec(), SETTINGS).weights().arrays, np.random.default_rng(0)
    return [Weights(1, {name: rng.normal(size=each.shape).astype("f") for name, each in shaped.items()}) for _ in "ab"]


def served(name, weights=None, mode=Mode.FROZEN):
    spec = marked_spec(name, policy_group="all")
    cell = ServedCell(CellRecord("", spec), build_cell(spec, SETTINGS), "")
    cell.cell.mode = mode
    if weights:
        cell.load(weights)
    return cell


def answer(answers, named_reports):
    messages, response = [pb.Report(cell_id=name) for name, _ in named_reports], pb.DecideResponse()
    for message, (_, report) in zip(messages, named_reports):
        CODEC.write_report(message, report)
    while len(response.decisions) < len(messages):
        answers.answer_batch(messages, len(response.decisions), response, HOLDER)
    return [CODEC.read_decision(each) if each.source else each.error.field for each in response.decisions]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.lists(
        st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from([1, 1, 1, 0, -2, 700])), max_size=12), max_size=5
    )
)
def test_cells_decide_in_any_message_as_they_do_alone(weights, messages):
    together, alone = ({name: served(name, weights[name == "d"]) for name in "abcd"} for _ in range(2))
    answers, slots = Answers(together, None, Pauses().worked), dict(zip("abcd", (1000, 2400, 90_000, 1_700_000)))
    for message in messages:
        reports, expected = [], []
        for name, step in message:
            slots[name] += step
            reports.append((name, marked_report(slots[name])))
            try:
                expected.append(alone[name].cell.decide(reports[-1][1]))
            except ReportError as error:
                expected.append(error.field)
        assert answer(answers, reports) == expected


def test_cells_that_share_weights_take_one_network_pass(weights):
    cells, passes = {name: served(name, weights[name == "d"]) for name in "abcd"}, []

    class Counting:
        def __init__(self, actor):
            self.actor = actor

        def act(self, rows, explore):
            passes.append(len(rows))
            return self.actor.act(rows, explore)

    for each in cells.values():
        each.cell.policy.actor = Counting(each.cell.policy.actor)
    answers = Answers(cells, None, Pauses().worked)
    for slot in range(20):
        answer(answers, [(name, marked_report(slot)) for name in "adbc"])
    # A batch is also cut short by the clock.
    assert max(passes) == 3


def test_the_sample_is_built_after_the_reply():
    cell = served("a", mode=Mode.ONLINE)
    answers = Answers({"a": cell}, None, Pauses().worked)
    for slot in range(4):
        answers.finish()
        answer(answers, [("a", marked_report(slot))])
    before = cell.cell.experience.forwarded
    answers.finish()
    assert cell.cell.experience.forwarded == before + 1


def test_a_gap_or_a_cells_end_frees_its_slots_a_few_at_a_time_and_all_of_them_in_the_end():
    def held():
        return sum(type(each) is type(cell.turn.observation) for each in gc.get_objects())

    cell = build_cell(marked_spec(control_delay_slots=64), ServiceSettings(policy="rule"))
    for slot in [*range(100), 1000]:
        cell.decide(marked_report(slot))
    after_gap = held()
    for slot in range(2000, 100_000, 1000):
        cell.decide(marked_report(slot))
    assert after_gap - held() >= 60
    for slot in range(100_000, 100_100):
        cell.decide(marked_report(slot))
    assert sum(iter(cell.release, False)) == 64


def test_cells_of_a_group_that_declare_different_features_learn_apart(tmp_path):
    async def policies():
        cells = Cells(SETTINGS.model_copy(update={"state_dir": tmp_path}))
        specs = [marked_spec(str(n), policy_group="g", cell_features=[name]) for n, name in enumerate(("x", "x", "y"))]
        return [(await cells.open_cell(spec, Caller("", True, ""))).policy for spec in specs]

    first, second, third = asyncio.run(policies())
    assert first is second is not third


@pytest.mark.parametrize(("load", "senders"), [(0.9, 6), (2.5, 2), (100, 1)])
def test_the_cells_of_a_busy_policy_take_turns_to_send_samples(load, senders):
    cells = {name: served(name, mode=Mode.ONLINE) for name in "abcdef"}
    policy, sent = SharedPolicy("", "", list(cells.values()), counted_at=0), []
    for turn in range(1, 7):
        for cell in cells.values():
            cell.reports = turn * TURN_REPORTS
        policy.reports = sum(cell.reports for cell in cells.values()) - round(load * MOST_SAMPLED_SLOTS)
        policy.take_turns(now=turn)
        for cell, slot in product([each.cell for each in cells.values()], range(10 * turn, 10 * turn + 10)):
            cell.decide(marked_report(slot, cell.last_decision.allocation if cell.last_decision else [7, 8]))
        sent.append({name for name, cell in cells.items() if cell.cell.experience.collect()})
    assert [len(names) for names in sent] == [senders] * 6 and set().union(*sent) == cells.keys()
