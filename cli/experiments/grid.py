"""Turns policies, planes, rewards and seeds into trials, and refuses a bad choice before any run starts."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

from slotwise.controller.assembly import build_cell, choices, policy_for
from slotwise.controller.core.plugins import find
from slotwise.controller.core.spec import CellSpec
from slotwise.controller.errors import InputError
from slotwise.controller.settings.backends import Backends

MOST_ARMS = 64
# Every run's history is in memory while the report is made.
MOST_RUNS = 2000


class Arm(NamedTuple):
    policy: str
    plane: str = Backends.model_fields["plane"].default
    reward: str = Backends.model_fields["reward"].default

    def backends(self, shared: Backends, seed: int) -> Backends:
        intent = "" if self.reward == "formula" else shared.intent
        return shared.model_copy(update=self._asdict() | {"seed": seed, "intent": intent})


RULE = "rule"


def names(given: Iterable[str]) -> list[str]:
    """From a flag that was repeated, or given a list with commas or spaces. A model's path may have both."""
    listed = [choice for text in given for choice in choices(text)]
    return list(dict.fromkeys(name for one in listed for name in ([one] if one.startswith("onnx:") else one.split())))


def arms_of(
    spec: CellSpec, shared: Backends, policies: Sequence[str], planes: Sequence[str], rewards: Sequence[str]
) -> dict[str, Arm]:
    """Every pairing, by its name in a report, and then the rule. A policy that doesn't learn runs once."""
    if (count := len(policies) * len(planes) * len(rewards)) > MOST_ARMS:
        raise InputError(f"policies, planes and rewards make {count} pairings; a report holds at most {MOST_ARMS}")
    arms = {}
    for arm in map(Arm._make, product(policies, planes, rewards)):
        backends = arm.backends(shared, 0)
        policy_for(spec.problem, backends, only=True)
        find("rewards", arm.reward.partition(":")[0])
        if build_cell(spec, backends).learning is None:
            arms[arm.policy] = Arm(arm.policy)
            continue
        if arm.reward in ("llm", "llm-direct"):
            backends.require_judge()
        arms[", ".join(arm)] = arm
    if all(arm.reward == "formula" for arm in arms.values()):
        shared.model_copy(update={"reward": "formula"}).check_intent()
    arms.pop(RULE, None)
    return arms | {RULE: Arm(RULE)}


def seeds_of(shared: Backends, count: int, arms: int) -> range:
    if count * arms > MOST_RUNS:
        raise InputError(f"{arms} pairings with {count} seeds make {count * arms:,} runs; the limit is {MOST_RUNS:,}")
    return range(shared.seed, shared.seed + count)
