import itertools
import math
import random
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from slotwise.controller.assembly import build_cell
from slotwise.controller.core.cell import Mode
from slotwise.controller.errors import InputError, ReportError
from slotwise.controller.settings.backends import Backends
from slotwise.controller.transport.wire import CODECS, read_spec, write_spec
from slotwise.proto.v1 import controller_pb2 as pb
from slotwise.proto.v1.admin_pb2 import SetModeRequest
from slotwise.simulator.scenario import load_scenario

REPORTS = 100_000
BATCH = 500
AMOUNTS = (math.nan, math.inf, -math.inf, -1.0, -0.0, 0.0, 5e-324, 1e-9, 1e15, 1e16, 1e308, 2.0**32)
WHOLE = (0, 1, 2**31, 2**32 - 1)
SLOTS = (0, 255, 256, 10_239, 10_240, 2**32, 2**64 - 1)


def spoil(rng, report, problem):
    body = getattr(report, problem)
    column = getattr(body, name := rng.choice(CODECS[problem].report_columns))
    values = WHOLE if name == "applied_blocks" else AMOUNTS
    match rng.randrange(9):
        case 0 | 1 | 2 if column:
            column[rng.randrange(len(column))] = rng.choice(values)
        case 3:
            column.append(rng.choice(values))
        case 4:
            del column[-1:]
        case 5:
            # A counter that was reset, or that was sent as a running total.
            column[:] = [rng.choice(values[-4:] + (0,) * 4)] * len(column)
        case 6:
            report.slot = rng.choice([*SLOTS, max(report.slot - rng.randrange(70), 0)])
        case 7:
            report.learning_blocks = rng.choice(WHOLE)
        case 8:
            report.ClearField(problem)


def check_feasible(spec, decision):
    if spec.problem == "slicing":
        assert len(decision.slicing.blocks) == len(spec.slices)
        assert sum(decision.slicing.blocks) + decision.learning_blocks <= spec.blocks
        return
    learning = (0, 0, decision.learning_blocks * spec.bandwidth_bps / spec.blocks)
    for name, capacity, taken in zip(CODECS["edge"].allocation_columns, spec.capacity, learning):
        amounts = getattr(decision.edge, name)
        assert len(amounts) == len(spec.services)
        assert min(amounts) >= 0
        assert sum(amounts) + taken <= capacity * (1 + 1e-12)


def test_a_hundred_thousand_spoiled_reports_get_clear_errors_or_feasible_decisions(start_service, connect):
    service, rng = start_service(), random.Random(0)
    client = connect(service)
    targets = []
    for scenario, modulus in [("slicing-paper", 256), ("slicing-stale", 10_240), ("edge-rightsizing", None)]:
        world = load_scenario(scenario).world(0)
        spec = world.spec.model_copy(update={"slot_modulus": modulus})
        client.open(spec)
        clean = [pb.Report(cell_id=scenario) for _ in range(100)]
        for report in clean:
            CODECS[spec.problem].write_report(report, world.step(0, world.fallback(), 0))
        targets.append((spec, clean, itertools.count()))

    # A frozen bystander must decide just as it does alone in this process.
    calm = load_scenario("slicing-stale").world(1)
    bystander, alone = client.open(calm.spec.model_copy(update={"cell_id": "calm"})), build_cell(calm.spec)
    client.call(client.admin.SetMode, SetModeRequest(cell_id="calm", mode=pb.MODE_FROZEN))
    alone.mode = Mode.FROZEN

    answers = Counter()
    for batch in range(REPORTS // BATCH):
        request, chosen = pb.DecideRequest(), rng.choices(targets, (4, 4, 1), k=BATCH)
        for spec, clean, slots in chosen:
            report = request.reports.add()
            report.CopyFrom(rng.choice(clean))
            report.slot = next(slots) % (spec.slot_modulus or 2**64)
            for _ in range(rng.choice((0, 1, 1, 1, 2))):
                spoil(rng, report, spec.problem)
        for (spec, _, _), decision in zip(
            chosen, client.call(client.controller.Decide, request).decisions, strict=True
        ):
            answers[decision.error.code] += 1
            if decision.HasField("error"):
                known = {"slot", "learning_blocks", spec.problem, *CODECS[spec.problem].report_columns}
                assert decision.error.field.partition("[")[0] in known, decision
                assert decision.error.reason
            else:
                check_feasible(spec, decision)
        report = calm.step(batch, calm.fallback(), 0)
        assert bystander.decide(report) == alone.decide(report)

    assert set(answers) == {0, pb.ERROR_CODE_INVALID_REPORT, pb.ERROR_CODE_STALE_REPORT}
    assert min(answers[0], answers[pb.ERROR_CODE_INVALID_REPORT]) > REPORTS / 5
    assert service.metric("slotwise_policy_failures_total") == 0
    assert not client.status().faults
    assert [line for line in service.lines if not line.startswith("{") or '"error"' in line] == []
    assert len(service.lines) < 1000


@given(st.data())
def test_any_report_is_decided_or_refused_and_a_refused_one_changes_nothing(data):
    world = load_scenario(data.draw(st.sampled_from(["slicing-stale", "edge-rightsizing"]))).world(0)
    codec, (fuzzed, spared) = CODECS[world.spec.problem], (build_cell(world.spec) for _ in "ab")
    for slot in range(8):
        message = pb.Report()
        codec.write_report(message, world.step(slot, world.fallback(), 0))
        column = getattr(getattr(message, codec.problem), name := data.draw(st.sampled_from(codec.report_columns)))
        values = st.integers(0, 2**32 - 1) if name == "applied_blocks" else st.floats()
        column[: data.draw(st.integers(0, 2))] = data.draw(st.lists(values, max_size=2))
        try:
            decision = fuzzed.decide(codec.read_report(message))
        except ReportError:
            continue
        assert decision == spared.decide(codec.read_report(message))
        codec.write_decision(reply := pb.Decision(), decision)
        check_feasible(world.spec, reply)


@given(st.data())
def test_any_description_is_built_or_refused_with_a_reason(data):
    message = write_spec(load_scenario(data.draw(st.sampled_from(["slicing-stale", "edge-rightsizing"]))).world(0).spec)
    codec = CODECS[message.WhichOneof("problem")]
    body = getattr(message, codec.problem)
    part = data.draw(st.sampled_from([message, body, getattr(body, codec.units)[0]]))
    kinds = {float: st.floats(), int: st.integers(0, 2**32 - 1), str: st.text(), bool: st.booleans()}
    name = data.draw(st.sampled_from([f.name for f in part.DESCRIPTOR.fields if type(getattr(part, f.name)) in kinds]))
    setattr(part, name, data.draw(kinds[type(getattr(part, name))]))
    try:
        spec = read_spec(message)
    except InputError as error:
        assert str(error).startswith("cell: ")
    else:
        assert read_spec(write_spec(build_cell(spec, Backends(policy="rule")).spec)) == spec
