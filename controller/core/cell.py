"""One cell's slot path: prepare, act, commit, and after the reply, finish. Start reading here."""

from collections.abc import Callable
from enum import StrEnum
from typing import Any, Final

import numpy as np

from slotwise.controller.core.agent import Agent, act_together
from slotwise.controller.core.columns import applied_fields, columns_of
from slotwise.controller.core.experience import Experience
from slotwise.controller.core.extras import HOUR, check_features
from slotwise.controller.core.lists import as_list
from slotwise.controller.core.messages import NO_BUDGET, Budget, Decision, Inputs, Proposal, Source, Step, Weights
from slotwise.controller.core.plugins import LearningPolicy, migrated
from slotwise.controller.core.problem import AnyProblem
from slotwise.controller.core.safety import SafetyMonitor
from slotwise.controller.core.sequence import SlotSequence
from slotwise.controller.errors import InputError, with_place

# How long a caller may keep applying a decision when the next one is late.
VALID_SLOTS: Final = 4
# What was applied counts as the decision if it is within this share of it, which allows for a testbed's rounding.
ROUNDING: Final = 0.1


class Mode(StrEnum):
    ONLINE = "online"
    # The rule decides, while the policy learns and is compared with it.
    SHADOW = "shadow"
    # The policy decides, without exploring or sending samples.
    FROZEN = "frozen"


class Turn:
    """The making of one decision. It is kept until its slot is reported."""

    def __init__(self, report: Any, observation: Any, budget: Budget, policy_leads: bool) -> None:
        self.report = report
        self.observation = observation
        self.budget = budget
        self.policy_leads = policy_leads
        self.inputs: Inputs | None = None
        self.actions: Any = None
        # The policy's answer as it gave it, and the feasible one that was committed, which may be the rule's.
        self.asked: Proposal[Any] | None = None
        self.proposal: Proposal[Any] | None = None
        self.decision: Any = None
        # Three of its fields again, since compiled code reads these far faster.
        self.allocation: Any = None
        self.learning_blocks = 0
        self.apply_slot = 0


class Cell:
    """Turns reports into decisions. Not thread-safe, except for `experience.collect` and reading counters."""

    def __init__(
        self,
        problem: AnyProblem,
        policy_name: str,
        policy: Any,
        shadow_policy: Any,
        plane: Any,
        monitored: bool = True,
        hour: Callable[[int], float] | None = None,
    ) -> None:
        """`shadow_policy` is a second instance, for the twin. `hour` gives a slot's time of day, if that is wanted.

        Plug-ins are typed as Any, or compiled code would refuse one that answers in NumPy's numbers.
        """
        self.problem = problem
        self.spec = spec = problem.spec
        self.policy_name = policy_name
        self.policy = policy
        self.plane = plane
        self.learning = policy if isinstance(policy, LearningPolicy) else None
        self.mode = Mode.ONLINE
        # False while it is other cells' turn to feed a shared policy.
        self.samples = True
        self.policy_version = 0
        self.experience = Experience(problem.capacity, spec.sample_price_blocks, plane)
        self.safety = SafetyMonitor()
        # The latest, for `slotwise explain`.
        self.turn: Turn | None = None
        self.last_decision: Decision[Any] | None = None

        self.decisions = dict.fromkeys(Source, 0)
        self.gaps = 0
        self.repeats = 0
        # Slots in which something other than the decision was applied.
        self.overridden = 0
        self.policy_failures = 0
        self.last_policy_failure = ""
        self.weight_bytes = 0

        self._shadow_policy = shadow_policy
        self._agent = policy if isinstance(policy, Agent) and type(policy).act is Agent.act else None
        self._practises = bool(getattr(policy, "on_policy", False))
        self._policy_source = Source.RULE if policy_name == "rule" else Source.POLICY
        self._monitored = monitored
        self._protected = monitored or policy_name == "rule"
        self._hour = hour
        self._has_features = bool(hour or spec.cell_features or spec.unit_features)
        self._applied: list[str] = []
        self._delay = spec.control_delay_slots
        self._blocks = problem.capacity.blocks
        self._resolution = float(getattr(problem, "resolution", 0.0))
        self._sequence = SlotSequence(spec.slot_modulus)
        # One for each coming slot.
        self._pending: list[Turn] = []
        # What a gap has cut off. Freeing a large cell's all at once would take tens of milliseconds.
        self._discarded: list[object] = []
        # Whether `finish` has yet to take in the latest report, and the turn that was for its slot.
        self._unfinished = False
        self._answered: Turn | None = None

    def decide(self, report: Any) -> Decision[Any]:
        """Raises ReportError, and changes nothing, if the report is malformed or was overtaken."""
        self.prepare(report)
        act([self])
        decision = self.commit()
        self.finish()
        return decision

    def prepare(self, report: Any) -> None:
        """Check the report, observe the cell, and work out the policy's features. Raises as `decide` does."""
        self.finish()
        report = self.problem.check(report)
        features = getattr(report, "features", None)
        if features or self._has_features:
            features = check_features(self.spec, features)
        distance = self._sequence.advance(report.slot)
        if distance == 0 and self.turn:
            self.repeats += 1
            return
        if distance > 1:
            self._skip(distance)
        pending = self._pending
        self._answered = answered = pending.pop(0) if len(pending) > self._delay else None
        observation = self.problem.observe(report, [turn.allocation for turn in pending], distance == 1)
        if self._has_features:
            observation.features = {HOUR: self._hour(report.slot), **features} if self._hour else features  # type: ignore[dict-item]
        if answered is not None and answered.apply_slot == report.slot:
            self.experience.pay(answered.learning_blocks, report.learning_blocks, observation)
        wanted = self.experience.wanted_blocks
        for each in pending:
            wanted -= each.learning_blocks
        last = self.turn
        budget = self.plane.budget(observation, max(wanted, 0), last.learning_blocks if last is not None else 0)
        leads = self.mode is not Mode.SHADOW and (self.safety.policy_trusted or not self._monitored)
        self._unfinished, self.turn = True, Turn(report, observation, budget, leads)
        if last is not None:
            # Many cells' would crowd the cache until their slots are reported.
            last.report = last.inputs = last.actions = None
        if self._agent is not None and not budget.learning_slot:
            try:
                self.turn.inputs = self._agent.prepare(observation, self._blocks - budget.reserved)
            except Exception as error:
                self._note_failure(error)

    def commit(self) -> Decision[Any]:
        """After `prepare` and `act`: make the policy's answer feasible, apply the limits, and pay for learning."""
        turn, problem = self.turn, self.problem
        assert turn is not None
        if turn.decision is None:
            observation, budget = turn.observation, turn.budget
            proposal, source = None, Source.LEARNING_SLOT
            if not budget.learning_slot:
                proposal, source = self._propose(self.policy, turn, self.mode is Mode.ONLINE)
                if not turn.policy_leads:
                    proposal, source = None, Source.RULE if self.mode is Mode.SHADOW else Source.GUARD
            turn.proposal = proposal = proposal or problem.rule(observation, self._blocks - budget.reserved)
            allocation, learning_blocks = problem.commit(observation, proposal, budget, self._protected)
            slot, apply_slot = turn.report.slot, self._sequence.ahead(1 + self._delay)
            turn.decision = self.last_decision = Decision(
                slot, apply_slot, VALID_SLOTS, source, self.policy_version, allocation, learning_blocks
            )
            turn.allocation, turn.learning_blocks, turn.apply_slot = allocation, learning_blocks, apply_slot
            self._pending.append(turn)
            self.experience.granted_blocks += learning_blocks
            self.decisions[source] += 1
        decision: Decision[Any] = turn.decision
        return decision

    def finish(self) -> None:
        """What can wait until the reply has gone: the sample, and the comparison with the rule."""
        unfinished, turn, answered = self._unfinished, self.turn, self._answered
        self._unfinished, self._answered = False, None
        if self._discarded:
            del self._discarded[-2:]
        if not unfinished or turn is None or turn.decision is None:
            return
        report, observation = turn.report, turn.observation
        # Reports that only echo decisions say nothing of what those would do.
        counts = credible = bool(getattr(observation, "credible", True))
        if answered is not None and answered.apply_slot == report.slot:
            self._applied = self._applied or applied_fields(report)
            applied, decided = (
                [as_list(getattr(report, name)) for name in self._applied],
                columns_of(answered.allocation),
            )
            if applied != decided:
                self.overridden += 1
                counts = credible and all(_near(a, b, self._resolution) for a, b in zip(applied, decided))
            if not (credible and self.samples):
                self.experience.interrupt()
            elif answered.policy_leads or not self._practises:
                self._add_step(answered, observation, counts and answered.decision.source is Source.POLICY)
        safety, leads, is_rule = self.safety, turn.policy_leads, getattr(self.policy, "is_rule", False)
        if is_rule or not leads:
            safety.note_rule(observation.qos_lost)
        compares = not leads or (self._monitored and not is_rule and not safety.pauses(observation.qos_lost))
        if compares and len(self._pending) > self._delay:
            due = [each.allocation for each in self._pending]
            safety.compare(self.problem, report.slot, observation, due, leads, self._act_in_twin, counts)

    def load(self, weights: Weights) -> None:
        """Put weights live. Raises InputError, and keeps the old ones, if they are not finite or don't fit."""
        if self.learning is None:
            raise InputError(f"policy {self.policy_name!r} has no weights")
        if not all(np.isfinite(array).all() for array in weights.arrays.values()):
            raise InputError(f"the weights of version {weights.version} are not finite")
        try:
            arrays = migrated(self.policy, weights.arrays)
            self._shadow_policy.load(arrays)
        except (KeyError, ValueError) as error:
            raise InputError(f"the weights of version {weights.version} don't fit this cell: {error}") from None
        self.learning.load(arrays)
        self.policy_version = weights.version
        self.weight_bytes += sum(array.nbytes for array in weights.arrays.values())

    def restart(self) -> None:
        """Let the next report have any slot number, as when the caller opens the cell again."""
        self._sequence.last = None

    def release(self) -> bool:
        """After the cell's last report: free one slot's memory. Returns whether more is left."""
        del self._discarded[-1:], self._pending[-1:]
        return bool(self._discarded or self._pending)

    def counts(self) -> dict[str, float]:
        """The running totals that a run's summary shows."""
        return {
            "samples_forwarded": self.experience.forwarded,
            "samples_rejected": self.experience.rejected,
            "learning_blocks": self.experience.applied_blocks,
            "learning_qos_lost": self.experience.qos_lost,
            "policy_failures": self.policy_failures,
            "fallbacks": self.safety.fallbacks,
            **{f"{source.name.lower()}_decisions": count for source, count in self.decisions.items()},
        }

    def notices(self) -> list[str]:
        """What the cell's operator should know, in sentences."""
        notices = [self.safety.verdict, self.experience.notice, getattr(self.policy, "notice", "")]
        if self.policy_failures:
            notices.append(
                f"the policy {self.policy_name} failed {self.policy_failures:,} times, and the rule stood in; "
                f"the last time with {self.last_policy_failure}"
            )
        return [notice for notice in [*notices, *getattr(self.problem, "notices", list)()] if notice]

    def _propose(self, policy: Any, turn: Turn, explore: bool) -> tuple[Proposal[Any] | None, Source]:
        """A feasible proposal, and whose it is. Anyone can install a policy, so it may do anything."""
        blocks = self._blocks - turn.budget.reserved
        try:
            if turn.inputs is not None:
                asked = policy.encoding.allocate(turn.observation, turn.inputs, turn.actions, blocks)
            elif self._agent is None or policy is not self._agent:
                asked = policy.act(turn.observation, blocks, explore)
            else:
                return None, Source.GUARD
            feasible = self.problem.guard(asked.allocation, turn.budget.reserved)
            turn.asked = asked
        except Exception as error:
            self._note_failure(error)
            return None, Source.GUARD
        if feasible is asked.allocation:
            return asked, self._policy_source
        # The same blocks in a tuple or an array are still the policy's.
        if isinstance(feasible, list) and feasible == list(asked.allocation):
            return Proposal(feasible, asked.memo, asked.needed), self._policy_source
        return Proposal(feasible, asked.memo), Source.GUARD

    def _add_step(self, answered: Turn, after: Any, followed: bool) -> None:
        if self.learning is not None and answered.observation is not None:
            memo = answered.asked.memo if answered.asked and self.mode is not Mode.FROZEN else None
            try:
                self.experience.add(self.policy, Step(answered.observation, answered.decision, memo, after, followed))
            except Exception as error:
                self._note_failure(error)

    def _act_in_twin(self, follower: AnyProblem, observation: Any, by_rule: bool, turns: list[Any]) -> Any:
        """An on-policy method learns nothing from the rule's decisions, so meanwhile it learns from its own, here."""
        turn, practises = Turn(None, observation, NO_BUDGET, True), self._practises and not by_rule
        explore = practises and self.mode is not Mode.FROZEN
        proposal = None if by_rule else self._propose(self._shadow_policy, turn, explore)[0]
        proposal = proposal or follower.rule(observation, self._blocks)
        allocation = follower.commit(observation, proposal, NO_BUDGET, True)[0]
        if practises:
            slot = self._sequence.ahead(1 + self._delay)
            turn.decision = Decision(slot, slot, VALID_SLOTS, Source.POLICY, self.policy_version, allocation, 0)
            turns.append(turn)
            if len(turns) > self._delay + 1:
                self._add_step(turns.pop(0), observation, True)
        return allocation

    def _note_failure(self, error: Exception) -> None:
        self.policy_failures += 1
        self.last_policy_failure = with_place(error)

    def _skip(self, distance: int) -> None:
        """After a gap, no earlier decision can be joined with its outcome, so none becomes a sample."""
        self.gaps += self.last_decision is not None
        ahead = self._pending[max(len(self._pending) - max(self._delay + 1 - distance, 0), 0) :]
        for turn in self._pending:
            if turn.observation is not None:
                self._discarded.append((turn, turn.observation))
                turn.observation = None
        # No decision was made for the slots that follow these, so the last one stands in for them.
        self._pending = ahead + ahead[-1:] * (self._delay - len(ahead))
        self.experience.interrupt()
        self.safety.interrupt()


def act(cells: list[Cell]) -> None:
    """Between `prepare` and `commit`: one network pass for cells that have the same policy and weights."""
    ready, turns, inputs = [], [], []
    for cell in cells:
        turn = cell.turn
        if turn is not None and turn.decision is None and turn.inputs is not None and len(turn.inputs.rows):
            ready.append(cell)
            turns.append(turn)
            inputs.append(turn.inputs)
    if not ready:
        return
    try:
        actions = act_together(ready[0].policy.actor, inputs, [cell.mode is Mode.ONLINE for cell in ready])
        for turn, its in zip(turns, actions):
            turn.actions = its
    except Exception as error:
        for cell, turn in zip(ready, turns):
            cell._note_failure(error)
            turn.inputs = None


def _near(applied: list[Any], decided: Any, resolution: float) -> bool:
    """A resource of which nothing was given out is not managed."""
    given = apart = 0.0
    for one, other in zip(applied, as_list(decided)):
        given += float(other)
        apart += max(abs(float(one) - float(other)) - resolution, 0.0)
    return not given or apart <= ROUNDING * given
