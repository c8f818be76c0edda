"""What any set of runs shows: its tables and plots, with the rule beside every policy."""

from collections.abc import Sequence

from slotwise.cli.display import better_or_worse, breakdown, compared
from slotwise.cli.experiments.estimates import CONFIDENCE, Estimate, across, estimate, pick, rounded
from slotwise.cli.experiments.grid import RULE
from slotwise.cli.reports.page import Figure, Page, Table
from slotwise.cli.reports.plots import bars, over_time, picture
from slotwise.cli.runs import Runs, Summary
from slotwise.controller.core.plugins import problem_type
from slotwise.controller.settings.backends import Backends

PARTS = {"tail": "Last quarter", "total": "Whole run"}
MOST_UNIT_PLOTS = 16
TITLE_CHARACTERS = 28
BANDS = "Lines are means over the seeds. Bands run from the lowest seed to the highest."
INTERVALS = f"Means over the seeds, ± the {CONFIDENCE:.0%} confidence interval (Student's t)."


def verdict(runs: Runs) -> str:
    key, label = next(iter(compared(runs[RULE][0]).items()))
    rule = rounded(across(runs[RULE], "tail", key).mean)
    judged = [
        f"{arm} has {rounded(across(each, 'tail', key).mean)}, which is {_against(each, runs[RULE], 'tail', key)}"
        for arm, each in runs.items()
        if arm != RULE
    ]
    return f"In the last quarter, {label}: the rule has {rule}{''.join(f'; {each}' for each in judged)}."


def tables(runs: Runs) -> list[Table]:
    columns = compared(runs[RULE][0]) | {
        "samples_forwarded": "samples forwarded",
        "learning_blocks": "blocks for learning",
    }
    if any(run["total"]["llm_calls"] for each in runs.values() for run in each):
        columns["llm_calls"] = "LLM calls"
    key, name = next(iter(columns.items()))
    note = INTERVALS if len(runs[RULE]) > 1 else "One seed gives no confidence interval."
    note += f" The last column is the difference in {name} from the rule, which met the same demand on each seed."
    return [
        Table(
            title,
            ["policy, plane, reward", *columns.values(), "against the rule"],
            [
                [
                    arm,
                    *(str(across(each, part, column)) for column in columns),
                    "" if arm == RULE else _against(each, runs[RULE], part, key),
                ]
                for arm, each in runs.items()
            ],
            note if part == "tail" else "",
        )
        for part, title in PARTS.items()
    ]


def _against(runs: Sequence[Summary], rule: Sequence[Summary], part: str, key: str) -> str:
    gaps = [pick(run, part, key) - pick(plain, part, key) for run, plain in zip(runs, rule)]
    if all(abs(gap) < 1e-9 for gap in gaps):
        return "the same"
    gap = estimate(gaps)
    word = better_or_worse(key, gap.mean)
    clear = gap.margin is None or abs(gap.mean) > gap.margin
    return f"{word if clear else f'not clearly {word}'} by {Estimate(abs(gap.mean), gap.margin)}"


def figures(runs: Runs) -> list[Figure]:
    first = runs[RULE][0]
    shown_over_time = compared(runs[RULE][0]) | {"samples_per_second": "samples forwarded a second"}
    curves = [over_time(runs, label, key) for key, label in shown_over_time.items()]
    group, labels = breakdown(first["tail"]), problem_type(first["problem"]).breakdown
    names = list(first["tail"].get(group, ()))
    panels = [
        bars(runs, f"{_short(name)}: {label}", "tail", group, name, key)
        for name in names[:MOST_UNIT_PLOTS]
        for key, label in labels.items()
    ]
    several = len(runs[RULE]) > 1
    shown = f"{', '.join(names[:MOST_UNIT_PLOTS])}. {INTERVALS if several else ''}"
    if len(names) > MOST_UNIT_PLOTS:
        shown += f" The other {len(names) - MOST_UNIT_PLOTS} are in the CSV files."
    by_name = [Figure(f"The {group}, in the last quarter", picture(panels), f"Shown: {shown}")] if panels else []
    return [Figure("Over time", picture(curves), BANDS if several else ""), *by_name]


def _short(name: str) -> str:
    half = TITLE_CHARACTERS // 2
    return name if len(name) <= TITLE_CHARACTERS else f"{name[:half]}…{name[-half:]}"


def setting(runs: Runs) -> list[str]:
    """How long the runs were, and where their demand came from."""
    plain = runs[RULE]
    first, last = plain[0]["seed"], plain[-1]["seed"]
    seeds = f"seeds {first} to {last}" if last > first else f"seed {first}"
    length = f"{plain[0]['slots']:,} slots of {plain[0]['slot_seconds']:g} s"
    return [f"Each run is {length}, from a cold start, on {seeds}.", *plain[0]["notes"]]


def judge_note(shared: Backends) -> str:
    intent = f' Its goal was: "{shared.intent}"' if shared.intent else ""
    return f"The judge is whatever answered as {shared.llm_model} at {shared.llm_url}.{intent}"


def page(scenario: str, runs: Runs, shared: Backends) -> Page:
    notes = [verdict(runs), *setting(runs)]
    notes += dict.fromkeys(f"{arm}: {said}." for arm, each in runs.items() for said in each[-1].get("notices", ()))
    if any(each[0]["reward"] in ("llm", "llm-direct") for each in runs.values()):
        notes.append(judge_note(shared))
    tail, total = tables(runs)
    return Page(f"Policies compared on {scenario}", notes, [tail, *figures(runs), total])
