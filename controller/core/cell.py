"""One cell's slot path: check, observe, policy, learning plane, guard. Start reading here."""

from enum import StrEnum
from traceback import extract_tb
from typing import Any, Final, SupportsInt

import numpy as np

from slotwise.controller.core.experience import ExperienceQueue
from slotwise.controller.core.messages import Decision, Proposal, Report, Source, Step, Weights
from slotwise.controller.core.plugins import LearningPolicy, Plane, Policy
from slotwise.controller.core.problem import AnyProblem
from slotwise.controller.core.safety import SafetyMonitor
from slotwise.controller.core.sequence import SlotSequence
from slotwise.controller.errors import InputError

# How long a caller may keep applying a decision when the next one is late.
VALID_SLOTS: Final = 4
# After this many grants in a row of which nothing was applied, the caller is told that nothing is being learned.
UNPAID_GRANTS: Final = 20
# What was applied counts as the decision if it is within this share of it, which allows for a testbed's rounding.
ROUNDING: Final = 0.1


class Mode(StrEnum):
    ONLINE = "online"
    # The rule decides, while the policy learns and is compared with it.
    SHADOW = "shadow"
    # The policy decides, without exploring or sending samples.
    FROZEN = "frozen"


class Pending:
    """A decision whose slot has not been reported yet, with what it was made from."""

    def __init__(self, before: Any, decision: Decision[Any], memo: Any) -> None:
        self.before = before
        self.decision = decision
        self.memo = memo


class Cell:
    """Turns reports into decisions. Not thread-safe, except for `experience.collect` and reading counters."""

    def __init__(
        self,
        problem: AnyProblem,
        policy_name: str,
        policy: Policy[Any, Any],
        shadow_policy: Any,
        plane: Plane,
        monitored: bool = True,
    ) -> None:
        """`shadow_policy` is a second instance of the policy, which runs in the twin while the rule decides."""
        self.problem = problem
        self.spec = problem.spec
        self.policy_name = policy_name
        # Typed as Any, like the policy, or compiled code would refuse a plug-in that answers in NumPy's numbers.
        self.plane: Any = plane
        self.learning = policy if isinstance(policy, LearningPolicy) else None
        self.mode = Mode.ONLINE
        self.policy_version = 0
        self.experience = ExperienceQueue(problem.block_bytes, self.spec.sample_price_blocks)
        self.safety = SafetyMonitor()
        self.last_decision: Decision[Any] | None = None

        self.decisions = dict.fromkeys(Source, 0)
        self.gaps = 0
        self.repeats = 0
        # Slots in which something other than the decision was applied.
        self.overridden = 0
        self.policy_failures = 0
        self.last_policy_failure = ""
        self.learning_blocks_granted = 0
        self.learning_blocks_applied = 0
        self.learning_qos_lost = 0.0
        self.weight_bytes = 0

        self._policy: Any = policy
        self._shadow_policy = shadow_policy
        self._policy_source = Source.RULE if policy_name == "rule" else Source.POLICY
        self._monitored = monitored
        self._protect: Any = getattr(problem, "protect", None) if monitored or policy_name == "rule" else None
        self._unpaid_grants = 0
        self._followed = True
        self._delay = self.spec.control_delay_slots
        self._blocks = problem.blocks
        self._most_learning_blocks = problem.blocks - problem.floor_blocks
        self._sequence = SlotSequence(self.spec.slot_modulus)
        # One for each coming slot.
        self._pending: list[Pending] = []
        self._steps: list[Step[Any, Any]] = []
        self._blocks_in_flight = 0
        self._observation: Any = None
        self._source = Source.LEARNING_SLOT
        self._memo: Any = None
        self._policy_leads = True

    def decide(self, report: Report) -> Decision[Any]:
        """Raises ReportError, and changes nothing, if the report is malformed or was overtaken."""
        problem = self.problem
        report = problem.check(report)
        slot = report.slot
        distance = self._sequence.advance(slot)
        if distance == 0 and self.last_decision:
            self.repeats += 1
            return self.last_decision
        if distance > 1:
            self._skip(distance)

        pending = self._pending
        answered = pending.pop(0) if len(pending) > self._delay else None
        in_flight = [entry.decision.allocation for entry in pending]
        self._observation = observation = problem.observe(report, in_flight, distance == 1)
        if answered is not None:
            self._settle(report, answered, observation)

        self._policy_leads = policy_leads = self.mode is not Mode.SHADOW and (
            self.safety.policy_trusted or not self._monitored
        )
        self._source, self._memo = Source.LEARNING_SLOT, None
        wanted = self.experience.wanted_blocks - self._blocks_in_flight
        allocation, asked = self.plane.share(observation, max(wanted, 0), self._propose)
        learning_blocks = min(max(int(asked), 0), self._most_learning_blocks)
        feasible = problem.guard(allocation, learning_blocks)
        if self._protect:
            feasible = self._protect(observation, feasible, self._blocks - learning_blocks)
        source = self._source if feasible is allocation else Source.GUARD

        apply_slot = self._sequence.ahead(1 + self._delay)
        self.last_decision = decision = Decision(
            slot, apply_slot, VALID_SLOTS, source, self.policy_version, feasible, learning_blocks
        )
        pending.append(Pending(observation, decision, self._memo))
        self._blocks_in_flight += learning_blocks
        self.learning_blocks_granted += learning_blocks
        self.decisions[source] += 1
        problem.count(feasible)

        safety, is_rule = self.safety, getattr(self._policy, "is_rule", False)
        if is_rule or not policy_leads:
            safety.note_rule(observation.qos_lost)
        compares = not policy_leads or (self._monitored and not is_rule and not safety.pauses(observation.qos_lost))
        if compares and len(pending) > self._delay:
            in_flight.append(feasible)
            actor = _rule if policy_leads else self._shadow_act
            safety.compare(problem, slot, observation, in_flight, policy_leads, actor, self._followed)
        return decision

    def load(self, weights: Weights) -> None:
        """Put weights live. Raises InputError, and keeps the old ones, if they are not finite or don't fit."""
        if self.learning is None:
            raise InputError(f"policy {self.policy_name!r} has no weights")
        if not all(np.isfinite(array).all() for array in weights.arrays.values()):
            raise InputError(f"the weights of version {weights.version} are not finite")
        try:
            self._shadow_policy.load(weights.arrays)
        except (KeyError, ValueError) as error:
            raise InputError(f"the weights of version {weights.version} don't fit this cell: {error}") from None
        self.learning.load(weights.arrays)
        self.policy_version = weights.version
        self.weight_bytes += sum(array.nbytes for array in weights.arrays.values())

    def restart(self) -> None:
        """Let the next report have any slot number, as when the caller opens the cell again."""
        self._sequence.last = None

    def counts(self) -> dict[str, float]:
        """The running totals that a run's summary shows."""
        return {
            "samples_forwarded": self.experience.forwarded,
            "samples_rejected": self.experience.rejected,
            "learning_blocks": self.learning_blocks_applied,
            "learning_qos_lost": self.learning_qos_lost,
            "policy_failures": self.policy_failures,
            "fallbacks": self.safety.fallbacks,
            **{f"{source.name.lower()}_decisions": count for source, count in self.decisions.items()},
        }

    def notices(self) -> list[str]:
        """What the cell's operator should know, in sentences."""
        notices = [self.safety.verdict] if self.safety.verdict else []
        if self.policy_failures:
            notices.append(
                f"the policy {self.policy_name} failed {self.policy_failures:,} times, and the rule stood in; "
                f"the last time with {self.last_policy_failure}"
            )
        if self._unpaid_grants >= UNPAID_GRANTS:
            notices.append(
                "nothing is being learned: the caller reports none of the learning_blocks that decisions grant; "
                "report them, or open the cell with learning_out_of_band"
            )
        return notices

    def _propose(self, offered: SupportsInt) -> Proposal[Any]:
        blocks = int(offered)
        proposal, self._source = self._act(self._policy, self._observation, blocks, self.mode is Mode.ONLINE)
        self._memo = proposal.memo
        if self._policy_leads:
            return proposal
        self._source = Source.RULE if self.mode is Mode.SHADOW else Source.GUARD
        return self.problem.rule(self._observation, blocks)

    def _shadow_act(self, problem: AnyProblem, observation: Any) -> Proposal[Any]:
        return self._act(self._shadow_policy, observation, self._blocks, False)[0]

    def _act(
        self, policy: Policy[Any, Any], observation: Any, blocks: int, explore: bool
    ) -> tuple[Proposal[Any], Source]:
        """A feasible proposal, and whose it is."""
        try:
            proposal = policy.act(observation, blocks, explore)
            feasible = self.problem.guard(proposal.allocation, self._blocks - blocks)
        except Exception as error:
            self._note_failure(error)
            return self.problem.rule(observation, blocks), Source.GUARD
        if feasible is proposal.allocation:
            return proposal, self._policy_source
        # The same blocks in a tuple or an array are still the policy's.
        if isinstance(feasible, list) and feasible == list(proposal.allocation):
            return Proposal(feasible, proposal.memo, proposal.needed), self._policy_source
        return Proposal(feasible, proposal.memo), Source.GUARD

    def _note_failure(self, error: Exception) -> None:
        """Anyone can install a policy, and the cell must get a decision whatever that does."""
        self.policy_failures += 1
        place = extract_tb(error.__traceback__)[-1:]
        self.last_policy_failure = f"{error!r:.300}" + "".join(f" at {at.filename}:{at.lineno}" for at in place)

    def _skip(self, distance: int) -> None:
        """After a gap, no earlier decision can be joined with its outcome, so none becomes a sample."""
        self.gaps += self.last_decision is not None
        still_ahead = max(self._delay + 1 - distance, 0)
        decisions = [entry.decision for entry in self._pending][max(len(self._pending) - still_ahead, 0) :]
        self._pending.clear()
        # No decision was made for the slots that follow these, so the last one stands in for them.
        if decisions:
            decisions += [decisions[-1]] * (self._delay - len(decisions))
            self._pending.extend(Pending(None, decision, None) for decision in decisions)
        self._blocks_in_flight = sum(decision.learning_blocks for decision in decisions)
        self._steps.clear()
        self.safety.interrupt()

    def _settle(self, report: Report, answered: Pending, after: Any) -> None:
        """Join a decision with its slot's report: pay for samples, and offer the plane a new one."""
        decision = answered.decision
        self._blocks_in_flight -= decision.learning_blocks
        if decision.apply_slot != report.slot:
            return
        applied = self.problem.applied(report)
        self._followed = applied == decision.allocation
        if not self._followed:
            self.overridden += 1
            self._followed = _near(applied, decision.allocation)
        paid_blocks = min(report.learning_blocks, decision.learning_blocks)
        if decision.learning_blocks:
            self._unpaid_grants = 0 if paid_blocks else self._unpaid_grants + 1
        if paid_blocks:
            self.learning_blocks_applied += paid_blocks
            self.experience.pay(paid_blocks)
            if after.qos_lost:
                # An upper estimate: had they gone to the users, the blocks would have saved their share of the offer.
                self.learning_qos_lost += min(after.qos_lost, after.qos_offered * paid_blocks / self._blocks)

        if self.learning is not None and answered.before is not None:
            self._add_step(Step(answered.before, decision, answered.memo, after))

    def _add_step(self, step: Step[Any, Any]) -> None:
        """The oldest step may become a sample once its whole horizon has followed it."""
        steps = self._steps
        steps.append(step)
        if len(steps) <= self._policy.horizon_slots:
            return
        if steps[0].memo is not None and self.mode is not Mode.FROZEN:
            try:
                self._offer_sample()
            except Exception as error:
                self._note_failure(error)
        steps.pop(0)

    def _offer_sample(self) -> None:
        experience, policy, plane = self.experience, self._policy, self.plane
        fill = len(experience) / plane.queue_samples
        weight = plane.admit(policy.usefulness(self._steps), fill) if fill < 1.0 else 0.0
        if not weight:
            experience.rejected += 1
        elif rows := policy.sample(self._steps):
            send = experience.add if plane.in_band else experience.forward
            send(policy.layout.encode(rows, weight))


def _near(applied: Any, decided: Any) -> bool:
    """An allocation is a list with an amount for each unit, or a dataclass of such lists."""
    if isinstance(decided, list):
        return bool(sum(abs(one - other) for one, other in zip(applied, decided)) <= ROUNDING * sum(decided))
    return all(_near(getattr(applied, name), getattr(decided, name)) for name in decided.__dataclass_fields__)


def _rule(problem: AnyProblem, observation: Any) -> Proposal[Any]:
    return problem.rule(observation, problem.blocks)
