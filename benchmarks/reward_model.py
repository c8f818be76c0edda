"""The reward model's refit, and its scoring, at the usual size and at ten times that. The labels are synthetic."""

import argparse
import json
import timeit

import numpy as np
from threadpoolctl import threadpool_limits

from slotwise.backends.rewards.questions import Questions, Unit
from slotwise.backends.rewards.reward_model import RewardModel
from slotwise.controller.core.plugins import problem_type
from slotwise.controller.core.problem import resolve

OUTCOMES_A_LABEL = 200


def measure(problem: str, labels: int, repeats: int) -> dict[str, object]:
    rng, kind = np.random.default_rng(0), problem_type(problem)
    questions = Questions(wording := resolve(kind.wording), kind.spec.unit, ())
    unit = Unit("", "", "", (64, 256, 136) if problem == "edge" else ())
    multiples = np.resize([1, 0.3, 6, 1.7], (labels, 1)) * rng.lognormal(0, 0.1, (labels, len(wording.RESOURCES)))
    outcomes = np.array([questions.serve(questions.example(unit, rng), each).row for each in multiples])
    scores = np.resize([0.9, 0.1, 0.3, 0.7], labels) + rng.normal(0, 0.05, labels)
    model, replayed = RewardModel(questions.features, outcomes, scores), np.tile(outcomes, (OUTCOMES_A_LABEL, 1))
    refit = min(timeit.repeat(lambda: RewardModel(questions.features, outcomes, scores), number=1, repeat=repeats))
    score = min(timeit.repeat(lambda: model.score(replayed), number=1, repeat=repeats))
    return {
        "problem": problem,
        "labels": labels,
        "refit_ms": 1e3 * refit,
        "outcomes_scored": len(replayed),
        "ns_an_outcome": 1e9 * score / len(replayed),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labels", nargs="+", type=int, default=[200, 2000])
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    threadpool_limits(1, "blas")
    for problem in ("slicing", "edge"):
        for labels in given.labels:
            print(json.dumps(measure(problem, labels, given.repeats)), flush=True)


if __name__ == "__main__":
    main()
