"""The shared model against the rules, on machines and days that it did not learn from.

    python -m benchmarks.recommend_fleet FILE... --plot docs/images/recommend.png

The machines are dealt into three groups. Each group is sized in the last third of the days, by a model that learned
from the other two groups in the days before. Sizes have `recommend`'s floors. Shortfall and waste are summed over the
machines in real units; `by_machine` figures are means of each machine's own shares instead.

`applied` figures are of the requests that the Kubernetes bridge would set from those sizes, with its default limits on
resizing. For `first day`, each of the judged days is cut off from the machine's past, as if the service were new.
"""

import argparse
import json
import math
from collections import defaultdict
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from scipy.ndimage import maximum_filter1d

from slotwise.backends.sizing import rules
from slotwise.backends.sizing.batch import Batch
from slotwise.backends.sizing.features import COST_FACTORS, DEFAULT_OUTPUT
from slotwise.backends.sizing.history import MAX_DAYS, STEP_SECONDS, UNITS
from slotwise.backends.sizing.learning import FIRST_STEPS, as_new, learn_first_day
from slotwise.backends.sizing.model import Model
from slotwise.backends.testbeds.kubernetes.options import Options, ServiceOptions
from slotwise.backends.testbeds.kubernetes.pods import Key, Pod, Size
from slotwise.backends.testbeds.kubernetes.resizer import Resizer
from slotwise.backends.testbeds.kubernetes.usage import Usage
from slotwise.backends.testbeds.kubernetes.workload import Workload
from slotwise.cli.recommend.files import from_files
from slotwise.cli.recommend.replay import FLOORS, Score
from slotwise.cli.recommend.report import TradeOff
from slotwise.cli.recommend.summary import pooled
from slotwise.cli.reports.plots import picture
from slotwise.simulator.traces.demand import read_demand

FOLDS = 3
COSTS = (2, 5, 10, 19, 50, 200, 2000, 1e6)
MARGINS = (0.8, 0.9, 0.95, 1, 1.05, 1.1, 1.2, 1.3, 1.5, 1.75, 2, 2.5, 3)


class Fleet:
    def __init__(self, paths):
        self.services, _ = from_files(paths, MAX_DAYS, None)
        clocks = [demand.seconds for path in paths for demand in read_demand(path)[0]]
        start, end = min(each[0] for each in clocks), max(each[-1] for each in clocks)
        self.whole = Batch(self.services)
        cut = [(start + (end - start) * 2 / 3 - each[0]) // self.whole.step_seconds for each in clocks]
        self.seen = np.clip(cut, 0, self.whole.ends).astype(int)
        # A machine is judged once it has a day of history.
        self.first = np.maximum(self.seen, self.whole.day_steps)

    def model(self, resource, seed):
        sizes, folds = np.zeros((len(COST_FACTORS), *self.whole.use[resource].shape)), np.arange(len(self.seen)) % FOLDS
        for fold in range(FOLDS):
            others = Batch([each for each, own in zip(self.services, folds) if own != fold])
            others.seen = self.seen[folds != fold]
            ours = Batch([each for each, own in zip(self.services, folds) if own == fold])
            answers = Model(others, resource, seed).sizes(ours, 1)
            sizes[:, folds == fold, : answers.shape[2]] = answers
        return sizes

    def first_days(self, seed):
        """For each group: its judged days as new services, and the models that the other groups' earlier days give."""
        for fold in range(FOLDS):
            parts = list(enumerate(zip(self.services, self.seen)))
            ours = [each.part(seen, each.steps) for index, (each, seen) in parts if index % FOLDS == fold]
            others = [each.part(0, seen) for index, (each, seen) in parts if index % FOLDS != fold]
            yield Batch(list(as_new(ours))), learn_first_day(others, seed)

    def fixed(self, resource):
        parts = zip(self.whole.use[resource], self.first)
        sizes = [[rules.fixed(resource, use[:first], self.whole.day_steps)] for use, first in parts]
        return np.broadcast_to(sizes, self.whole.use[resource].shape)

    def figures(self, resource, sizes):
        """`sizes` start at step 1."""
        floor = FLOORS[UNITS[resource]]
        scores = [
            Score.of(np.maximum(size[first - 1 : -1], floor), use[first:])
            for size, use, first in zip(sizes, self.whole.use[resource], self.first)
            if np.isfinite(use[first:]).any()
        ]
        alike = pooled([(1 / max(each.use, floor), each) for each in scores])
        found = pooled([(1, each) for each in scores]) | {
            f"{key}_by_machine": alike[key] for key in ("shortfall", "waste")
        }
        return found | {"machines": len(scores), "steps": sum(each.steps for each in scores)}


def applied(resource, sizes):
    """The requests of Burstable pods with no limits, under the bridge's own code."""
    options, key = Options(cell_id="fleet", namespace="fleet", selector=""), Key("app", resource)
    requests, usage = np.empty_like(sizes), [(0.0, Usage(0, 0, 0))]
    for row, its in enumerate(np.maximum(sizes, FLOORS[UNITS[resource]]).tolist()):
        workload, resizer = Workload(ServiceOptions(name="app"), options, 0), Resizer(options, 0)
        pod = Pod("app", "0", "Pod", "app", "", 0, False, False, "", {key: Size(its[0], math.inf)})
        found, pod.in_force = dict(pod.asked), pod.asked
        for step, size in enumerate(its):
            workload.observe(resource, usage, STEP_SECONDS, now := step * STEP_SECONDS)
            if changed := resizer.plan(pod, {key: workload.want(resource, size, now, False)}, found, now):
                pod.asked |= changed
                resizer.note_resize(now)
            requests[row, step] = pod.asked[key].request
    return requests


def first_day(groups, resource):
    """Beside the rule are the same with other costs, or for memory with margins that may fall as the service ages."""
    floor, scores = FLOORS[UNITS[resource]], defaultdict(list)
    for batch, models in groups:
        rule, ages = rules.rule(batch, resource, 1), np.arange(1, batch.day_steps + 1)
        tried = {"vpa": rules.vpa(batch, resource, 1), "rule": rule}
        tried["model"] = models[resource].sizes(batch, 1)[DEFAULT_OUTPUT]
        if resource == "cpu":
            tried |= {(0, cost): rules.rule(batch, resource, 1, cost) for cost in COSTS}
        else:
            tried |= {(a, b): rule * b * (1 + a / np.sqrt(ages)) for a, b in product((0, 1, 2, 4), MARGINS)}
        for method, sizes in tried.items():
            for size, use in zip(np.maximum(sizes[:, FIRST_STEPS - 1 : -1], floor), batch.use[resource]):
                if np.isfinite(use[FIRST_STEPS:]).any():
                    scores[method].append((1, Score.of(size, use[FIRST_STEPS:])))
    figures, curves = {method: pooled(each) for method, each in scores.items()}, defaultdict(list)
    for method in [method for method in figures if isinstance(method, tuple)]:
        curves[method[0]].append(figures.pop(method))
    figures["model"]["over_best_rule"] = max(over(resource, figures["model"], curves.values()))
    for method, its in figures.items():
        show(resource, f"{method}, first day", its, figures["vpa"])


def toward_peak(batch):
    """The model's blend as a rule: the peak of the last steps, with a margin, and part of the way to the day's peak."""
    use = batch.filled["cpu"]
    for steps, margin in product((1, 2, 4), (1, 1.05, 1.15)):
        recent, daily = (
            maximum_filter1d(use, span, origin=(span - 1) // 2, mode="nearest") for span in (steps, batch.day_steps)
        )
        yield [margin * (recent + part * (daily - recent)) for part in (0, 0.02, 0.04, 0.07, 0.1, 0.2, 0.4)]


def at(curve, known, value, wanted):
    """A curve's `wanted` figure where its `known` one has this value, or None beyond its ends."""
    points = sorted((each[known], each[wanted]) for each in curve)
    return float(np.interp(value, *zip(*points))) if points[0][0] <= value <= points[-1][0] else None


def rule_curves(fleet, resource):
    """Simple rules, each from lean to generous. For CPU the first is `rule`, at every cost."""
    if resource == "cpu":
        curves = [(rules.rule(fleet.whole, resource, 1, cost) for cost in COSTS), *toward_peak(fleet.whole)]
    else:
        tried = product((2, 8, 24), (1, 3, 5))
        settings = (replace(rules.SETTINGS, memory_margin=1.0, recent_peak_hours=a, quiet_days=b) for a, b in tried)
        peaks = (rules.rule(fleet.whole, resource, 1, settings=each) for each in settings)
        curves = ((margin * sizes for margin in MARGINS) for sizes in peaks)
    return [[fleet.figures(resource, sizes) for sizes in curve] for curve in curves]


def over(resource, figures, curves, end=""):
    """CPU's shortfall at equal waste, or memory's waste at equal risk, over that of each of the curves."""
    known, wanted = (f"waste{end}", f"shortfall{end}") if resource == "cpu" else ("short_steps", f"waste{end}")
    return [figures[wanted] / (at(curve, known, figures[known], wanted) or np.inf) for curve in curves]


def show(resource, method, figures, vpa):
    figures = figures | {
        f"{key}_over_vpas": figures[key] / vpa[key] for key in ("waste", "waste_by_machine") if key in vpa
    }
    rounded = {key: float(f"{value:.4g}") or None for key, value in figures.items() if key != "size"}
    print(json.dumps({"resource": resource, "method": method, **rounded}), flush=True)


def show_applied(fleet, resource, rule, model, vpa):
    others = (rules.rule(fleet.whole, "cpu", 1, cost) for cost in COSTS) if resource == "cpu" else None
    curve = [fleet.figures(resource, applied(resource, sizes)) for sizes in others or (rule * x for x in MARGINS[:7])]
    rule, model = (fleet.figures(resource, applied(resource, sizes)) for sizes in (rule, model))
    show(resource, "rule, applied", rule, vpa)
    show(resource, "model, seed 0, applied", model | {"over_rule": over(resource, model, [curve])[0]}, vpa)


def measure(fleet, resource, seeds):
    vpa, rule = (method(fleet.whole, resource, 1) for method in (rules.vpa, rules.rule))
    held = np.take_along_axis(vpa, np.minimum(fleet.first, fleet.whole.ends)[:, None] - 1, axis=1)
    plain = {"vpa_fixed": np.broadcast_to(held, vpa.shape), "fixed": fleet.fixed(resource), "vpa": vpa, "rule": rule}
    plain, curves = (
        {name: fleet.figures(resource, sizes) for name, sizes in plain.items()},
        rule_curves(fleet, resource),
    )
    for method, figures in plain.items():
        show(resource, method, figures, plain["vpa"])
    for seed in reversed(range(seeds)):
        sizes = fleet.model(resource, seed)
        model = [fleet.figures(resource, each) for each in sizes]
        chosen = model[DEFAULT_OUTPUT]
        ratios = over(resource, chosen, curves)
        beside = {
            "over_best_rule": max(ratios),
            "over_best_by_machine": max(over(resource, chosen, curves, "_by_machine")),
        }
        beside |= {"over_rule": ratios[0]} if resource == "cpu" else {}
        show(resource, f"model, seed {seed}", chosen | beside, plain["vpa"])
    show_applied(fleet, resource, rule, sizes[DEFAULT_OUTPUT], plain["vpa"])
    points = {"vpa": [plain["vpa"]], "rule": curves[0] if resource == "cpu" else [plain["rule"]], "model": model}
    near = [each for each in curves[np.argmax(ratios)] if each["waste"] < plain["vpa"]["waste"]]
    points["the best simple rule, in hindsight"] = [
        each for each in near if resource == "cpu" or each["short_steps"] < 0.01
    ]
    return TradeOff(resource, points)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--plot", type=Path)
    given = parser.parse_args()
    fleet = Fleet(given.files)
    panels = [measure(fleet, resource, given.seeds) for resource in UNITS]
    groups = list(fleet.first_days(0))
    for resource in UNITS:
        first_day(groups, resource)
    if given.plot:
        given.plot.write_bytes(picture(panels, kind=given.plot.suffix[1:]))


if __name__ == "__main__":
    main()
