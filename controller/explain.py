"""Why a cell got a decision, as JSON values. It works from what the cell keeps anyway, and changes nothing."""

from collections import deque
from collections.abc import Iterable
from dataclasses import asdict, fields, is_dataclass
from typing import Any

from slotwise.controller.assembly import build_problem
from slotwise.controller.core.cell import Cell, Mode
from slotwise.controller.core.messages import Decision, Source
from slotwise.controller.core.spec import CellSpec

RULE, POLICY, FEASIBLE, DECIDED = "rule", "policy", "within limits", "decided"
# By the last word of a column's name.
UNITS = {"bytes": "B", "bps": "bit/s", "mbps": "Mbit/s", "ms": "ms", "seconds": "s", "slots": "slots", "cores": "cores"}


def explain(cell: Cell) -> dict[str, Any] | None:
    """Of the latest decision, if there is one. Call it in the thread that decides."""
    turn = cell.turn
    if turn is None or turn.decision is None or turn.proposal is None:
        return None
    decision, name = turn.decision, f"The policy {cell.policy_name}"
    steps = {RULE: cell.problem.rule(turn.observation, cell.problem.capacity.blocks - turn.budget.reserved).allocation}
    if decision.source is Source.LEARNING_SLOT:
        reasons = ["This was a learning slot: the policy was not asked, and only what was urgent was served."]
    elif turn.asked is None:
        reasons = [f"{name} failed, or answered with no allocation, so the rule stood in."]
    else:
        steps[POLICY] = turn.asked.allocation
        change = _change(cell.spec, steps[RULE], steps[POLICY])
        agreed = "The policy is the rule." if cell.policy_name == "rule" else f"{name} agreed with the rule."
        reasons = [f"{name} changed the rule's allocation: {change}." if change else agreed]
        if change and cell.learning and cell.mode is Mode.ONLINE:
            reasons.append("The cell is online, so that may be exploration.")
        if not turn.policy_leads:
            who = "The safety monitor had taken the cell from the policy" if decision.source is Source.GUARD else ""
            reasons.append(f"{who or 'The cell was in shadow mode'}, so the rule's allocation was used.")
        elif change := _change(cell.spec, steps[POLICY], turn.proposal.allocation):
            steps[FEASIBLE] = turn.proposal.allocation
            reasons.append(f"That broke the cell's capacity or a floor, so it was corrected: {change}.")
    change = _change(cell.spec, turn.proposal.allocation, decision.allocation)
    if blocks := decision.learning_blocks:
        took = f"The learning plane took {blocks} of the {cell.problem.capacity.blocks} blocks"
        reasons.append(f"{took}; with the limits, that changed: {change}." if change else f"{took}, from nobody.")
    elif change:
        reasons.append(f"The limits that protect each {cell.spec.unit} changed: {change}.")
    else:
        reasons.append("Neither the limits nor the learning plane changed anything further.")
    return _explanation(cell.spec, turn.report, decision, steps, [*reasons, *(f"Note: {x}." for x in cell.notices())])


def explain_logged(spec: CellSpec, history: Iterable[tuple[Any, Decision[Any], bool]]) -> dict[str, Any]:
    """Of the last of these reports and decisions. Each comes with whether it is of the slot after the one before."""
    problem, count = build_problem(spec), 0
    in_flight: deque[Any] = deque(maxlen=spec.control_delay_slots)
    for report, decision, follows in history:
        if not follows:
            in_flight.clear()
        observation = problem.observe(problem.check(report), list(in_flight), follows)
        in_flight.append(decision.allocation)
        count += 1
    rule = problem.rule(observation, problem.capacity.blocks).allocation
    change = _change(spec, rule, decision.allocation)
    reasons = [
        {
            Source.POLICY: "The policy decided.",
            Source.RULE: "The rule decided: it was the policy, or the cell was in shadow mode.",
            Source.LEARNING_SLOT: "This was a learning slot, in which only what was urgent was served.",
            Source.GUARD: "The policy was overruled: by the safety monitor, or since it failed or broke a limit.",
        }[decision.source],
        f"The decision differs from the rule's: {change}." if change else "The decision is the same as the rule's.",
        f"The learning plane took {decision.learning_blocks} of the {problem.capacity.blocks} blocks.",
        f"Note: the rule was worked out again from {count:,} logged reports. The policy's first answer is not logged.",
    ]
    return _explanation(spec, report, decision, {RULE: rule}, reasons)


def _explanation(
    spec: CellSpec, report: Any, decision: Decision[Any], steps: dict[str, Any], reasons: list[str]
) -> dict[str, Any]:
    seen = {field.name: getattr(report, field.name) for field in fields(report)}
    features = seen.pop("features", None) or {}
    by_unit = {name: values for name, values in seen.items() if hasattr(values, "__len__") and len(values)}
    return {
        "cell": spec.cell_id,
        "slot": decision.slot,
        "apply_slot": decision.apply_slot,
        "source": decision.source.name.lower(),
        "policy_version": decision.policy_version,
        "learning_blocks": decision.learning_blocks,
        "units": list(spec.unit_names),
        "seen": {name: _numbers(values) for name, values in (by_unit | dict(features)).items()},
        "allocations": {step: _named(its) for step, its in (steps | {DECIDED: decision.allocation}).items()},
        "reasons": reasons,
    }


def in_units(column: str, value: float) -> str:
    """A value in the unit that its column's name ends with."""
    if column.endswith(("_share", "_ratio")):
        return f"{value:.1%}"
    suffix = column.rpartition("_")[2]
    if suffix in ("bytes", "bps"):
        power = sum(abs(value) >= 1000**power for power in (1, 2, 3, 4))
        return f"{value / 1000**power:.4g} {('', 'k', 'M', 'G', 'T')[power]}{UNITS[suffix]}"
    number = f"{value:.4g}" if abs(value) < 1e4 else f"{value:,.0f}"
    return f"{number} {UNITS[suffix]}" if suffix in UNITS else number


def in_words(column: str) -> str:
    name, _, suffix = column.rpartition("_")
    return (name if name and suffix in UNITS else column).replace("_", " ")


def _change(spec: CellSpec, before: Any, after: Any, most: int = 6) -> str:
    """The greatest differences, in words. Empty if none shows in four digits."""
    changes = [
        (abs(new - old) / (abs(new) + abs(old)), f"{unit} {in_words(column)} from {was} to {now}")
        for (column, olds), news in zip(_named(before).items(), _named(after).values())
        for unit, old, new in zip(spec.unit_names, olds, news)
        if (was := in_units(column, old)) != (now := in_units(column, new)) and old != new
    ]
    greatest = [words for _, words in sorted(changes, key=lambda change: -change[0])[:most]]
    return ", ".join(greatest) + (f", and {len(changes) - most} smaller changes" if len(changes) > most else "")


def _named(allocation: Any) -> dict[str, list[float]]:
    columns = (
        asdict(allocation) if is_dataclass(allocation) and not isinstance(allocation, type) else {"blocks": allocation}
    )
    return {name: _numbers(values) for name, values in columns.items()}


def _numbers(values: Any) -> list[float]:
    return [float(value) for value in (values if hasattr(values, "__len__") else [values])]
