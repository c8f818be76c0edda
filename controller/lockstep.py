"""A cell and its learner in one thread, taking turns: slower per slot than the service, but repeatable."""

import sys
from typing import Any

from slotwise.controller.assembly import build_cell, build_learner
from slotwise.controller.core.messages import Decision, Report
from slotwise.controller.core.plugins import find
from slotwise.controller.core.spec import CellSpec
from slotwise.controller.errors import InputError, SlotwiseError
from slotwise.controller.settings.backends import Backends

TURN_SLOTS = 64


class Lockstep:
    def __init__(self, spec: CellSpec, backends: Backends) -> None:
        backends = backends.model_copy(update={"lockstep": True})
        find("rewards", backends.reward.partition(":")[0])
        backends.check_intent()
        self.cell = build_cell(spec, backends)
        if backends.intent and not self.cell.learning:
            raise InputError(f"the policy {self.cell.policy_name} does not learn, so it can't follow an intent")
        self.learner = build_learner(spec, backends) if self.cell.learning else None
        self._until_turn = TURN_SLOTS

    def decide(self, report: Report) -> Decision[Any]:
        decision = self.cell.decide(report)
        self._until_turn -= 1
        if not self._until_turn:
            self._until_turn = TURN_SLOTS
            self.learn()
        return decision

    def learn(self) -> None:
        """Give the learner its turn. Raises SlotwiseError if the reward has failed."""
        if self.learner is None:
            return
        self.learner.feed(self.cell.experience.collect())
        if fault := self.learner.reward.fault:
            raise SlotwiseError(fault)
        while weights := self.learner.train():
            self.cell.load(weights)

    def counts(self) -> dict[str, float]:
        learner = self.learner
        # The judge is tested before the first slot. Those calls belong to the run too.
        started = self.cell.last_decision is not None
        return {
            **self.cell.counts(),
            "updates": learner.updates if learner else 0,
            "llm_calls": learner.reward.figures().get("llm_calls_total", 0) if learner and started else 0,
        }

    def close(self) -> None:
        """An LLM judge is checked once more. Raises SlotwiseError if it fails, since the run is then spoilt."""
        if self.learner is not None:
            reward = self.learner.reward
            known = reward.fault
            reward.close()
            if reward.fault and not known and sys.exception() is None:
                raise SlotwiseError(reward.fault)
