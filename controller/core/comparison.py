"""Is the policy better than the rule? Whichever of the two is not in charge runs in a twin of the cell."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from slotwise.controller.core.messages import Proposal
from slotwise.controller.core.problem import AnyProblem

Actor = Callable[[AnyProblem, Any], Proposal[Any]]

# The policy is worse when it loses this much more than the rule...
TOLERANCE = 0.02
# ...for long enough that the excess equals what this many slots offer.
PATIENCE_SLOTS = 10.0
# A lead is remembered up to this many slots' offer, so one bad burst does not end a long good run.
CREDIT_SLOTS = 50.0
FIRST_PROBATION_SLOTS = 500
LONGEST_PROBATION_SLOTS = 64_000


class Comparison:
    """A one-sided cumulative-sum test on the QoS that the policy and the rule lose on the same demand."""

    def __init__(self) -> None:
        self.policy_trusted = True
        self.fallbacks = 0
        self.policy_qos_lost = 0.0
        self.rule_qos_lost = 0.0
        self._offer = 0.0
        self._slots = 0
        self._lead = 0.0
        self._probation_slots = FIRST_PROBATION_SLOTS
        self._probation_left = 0
        self._twin: Any = None
        self._twin_problem: AnyProblem
        self._twin_due: deque[Any] = deque()
        self._twin_runs_rule = True

    def interrupt(self) -> None:
        """Start the twin afresh at the next report, since it has missed some of the demand."""
        self._twin = None

    def follow(
        self, problem: AnyProblem, slot: int, real: Any, due: Sequence[Any], policy_leads: bool, actor: Actor
    ) -> None:
        """Run the twin through the reported slot. `due` is what the real cell applies from the next one on."""
        if self._twin is None or self._twin_runs_rule != policy_leads:
            self._twin, self._twin_problem = problem.twin(real)
            self._twin_due = deque(due)
            self._twin_runs_rule = policy_leads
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
        self._slots += 1
        self._offer += (offered - self._offer) / min(self._slots, 1000)
        self._lead = min(self._lead + rule_lost * (1 + TOLERANCE) - policy_lost, CREDIT_SLOTS * self._offer)
        if self.policy_trusted:
            if self._lead < -PATIENCE_SLOTS * self._offer:
                self.policy_trusted = False
                self.fallbacks += 1
                self._begin_probation()
                self._probation_slots = min(2 * self._probation_slots, LONGEST_PROBATION_SLOTS)
            elif self._slots % LONGEST_PROBATION_SLOTS == 0:
                self._probation_slots = max(self._probation_slots // 2, FIRST_PROBATION_SLOTS)
            return
        self._probation_left -= 1
        if self._probation_left <= 0:
            self.policy_trusted = self._lead >= 0
            self._begin_probation()

    def _begin_probation(self) -> None:
        self._lead = 0.0
        self._probation_left = self._probation_slots
