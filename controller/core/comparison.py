"""Is the policy better than the rule? Whichever of the two is not in charge runs in a twin of the cell."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from slotwise.controller.core.messages import Proposal
from slotwise.controller.core.problem import AnyProblem

Actor = Callable[[AnyProblem, Any], Proposal[Any]]

# The policy is worse when it loses this much more than the rule...
TOLERANCE = 0.02
# ...for long enough that the excess equals what this many slots offer. A young cell has less to spare, so
# patience grows with its age.
FIRST_PATIENCE_SLOTS = 0.5
PATIENCE_SLOTS = 10.0
PATIENCE_GROWTH = 2e-5
# Where the rule itself loses much, so does chance: its losses count towards the offer, this many times over.
CHANCE = 100.0
# A lead is remembered up to this many slots' offer, so that one bad burst does not end a long good run.
CREDIT_SLOTS = 100.0
# The twin doubles the work of a slot, so it rests between rounds for as long as the policy loses at most
# this share of what the rule did.
CLEAR_WIN = 0.5
ROUND_SLOTS = 1000
REST_SLOTS = 7000
# A round in which neither has lost anything ends early.
QUIET_ROUND_SLOTS = 125
# After a return to the rule, the policy must match it in the twin for this long. Each return doubles it.
FIRST_PROBATION_SLOTS = 500
LONGEST_PROBATION_SLOTS = 64_000


class Comparison:
    """A one-sided cumulative-sum test on the QoS that the policy and the rule lose on the same demand."""

    def __init__(self) -> None:
        self.policy_trusted = True
        self.fallbacks = 0
        # Both count only the slots in which the twin ran.
        self.policy_qos_lost = 0.0
        self.rule_qos_lost = 0.0
        self._slots = 0
        self._offer = 0.0
        self._patience_slots = FIRST_PATIENCE_SLOTS
        self._lead = 0.0
        self._probation_slots = FIRST_PROBATION_SLOTS // 2
        self._round_slots = 0
        # A policy that has lost nothing can't be worse than the rule.
        self._rest_slots = ROUND_SLOTS
        self._round_policy_lost = self._round_rule_lost = 0.0
        self._rest_allowance = self._rest_lead = 0.0
        self._twin: Any = None
        self._twin_problem: AnyProblem
        self._twin_due: deque[Any] = deque()
        self._twin_runs_rule = True
        self._rested = False

    def interrupt(self) -> None:
        """Start the twin afresh at the next report, since it has missed some of the demand."""
        self._twin = None

    def rests(self, policy_lost: float) -> bool:
        """Whether the twin can skip this slot. It wakes when the policy stops clearly beating the rule."""
        if not self._rest_slots:
            return False
        lead = self._rest_lead + self._rest_allowance - policy_lost
        self._rest_lead = min(lead, self._patience_slots * self._offer)
        self._rest_slots = self._rest_slots - 1 if lead >= 0 else 0
        return lead >= 0

    def follow(
        self, problem: AnyProblem, slot: int, real: Any, due: Sequence[Any], policy_leads: bool, actor: Actor
    ) -> None:
        """Run the twin through the reported slot. `due` is what the real cell applies from the next one on."""
        if self._twin is None or self._twin_runs_rule != policy_leads:
            # Backlog that the policy ran up while the twin rested is not the rule's to answer for.
            self._twin, self._twin_problem = problem.twin(real, not self._rested)
            self._rested = False
            self._twin_due = deque(due)
            self._twin_runs_rule = policy_leads
            self._rest_slots = 0
            return
        follower, twin_due = self._twin_problem, self._twin_due
        modelled = follower.observe(self._twin.step(slot, real, twin_due.popleft()), twin_due, True)
        twin_due.append(actor(follower, modelled).allocation)
        if policy_leads:
            self._judge(real.qos_lost, modelled.qos_lost, real.qos_offered)
        else:
            self._judge(modelled.qos_lost, real.qos_lost, real.qos_offered)

    def _judge(self, policy_lost: float, rule_lost: float, offered: float) -> None:
        self.policy_qos_lost += policy_lost
        self.rule_qos_lost += rule_lost
        self._round_policy_lost += policy_lost
        self._round_rule_lost += rule_lost
        self._slots += 1
        self._round_slots += 1
        self._offer += (offered + CHANCE * rule_lost - self._offer) / min(self._slots, ROUND_SLOTS)
        self._lead = min(self._lead + rule_lost * (1 + TOLERANCE) - policy_lost, CREDIT_SLOTS * self._offer)
        passing = self._round_policy_lost <= self._round_rule_lost * (1 + TOLERANCE)
        if not self.policy_trusted:
            if self._round_slots >= self._probation_slots:
                self.policy_trusted = passing
                self._lead = 0.0
                self._end_round()
        elif self._lead < -self._patience_slots * self._offer:
            self.policy_trusted = False
            self.fallbacks += 1
            self._probation_slots = min(2 * self._probation_slots, LONGEST_PROBATION_SLOTS)
            self._end_round()
        elif self._round_slots >= (
            ROUND_SLOTS if self._round_policy_lost or self._round_rule_lost else QUIET_ROUND_SLOTS
        ):
            if self._round_policy_lost <= CLEAR_WIN * self._round_rule_lost and self._twin_runs_rule:
                self._probation_slots = max(self._probation_slots * 7 // 8, FIRST_PROBATION_SLOTS // 2)
                self._rest_slots, self._rest_lead = REST_SLOTS, self._patience_slots * self._offer / 4
                self._rest_allowance = self._round_rule_lost * CLEAR_WIN / ROUND_SLOTS
                self._twin, self._rested = None, True
            self._end_round()

    def _end_round(self) -> None:
        aged_slots = self._round_slots + self._rest_slots
        self._patience_slots = min(self._patience_slots + aged_slots * PATIENCE_GROWTH, PATIENCE_SLOTS)
        self._round_slots = 0
        self._round_policy_lost = self._round_rule_lost = 0.0
