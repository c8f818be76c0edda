"""The safety monitor: hands the cell to the rule while the policy does worse than it.

Where the problem has a twin, whichever of the two is not in charge runs in it, on the same demand. Where it has none,
the policy is held to what the rule was measured to lose when it was last in charge.
"""

from collections.abc import Callable, Mapping
from typing import Any, Final

from slotwise.controller.core.problem import AnyProblem

# Takes the twin's problem and observation, whether the rule is to act, and a list in which to keep what it likes for
# the life of this twin. Returns the allocation.
Actor = Callable[[AnyProblem, Any, bool, list[Any]], Any]

# The policy is worse when it loses this much more than the rule...
TOLERANCE: Final = 0.02
# ...until the excess equals the traffic of this many slots. The threshold grows with the cell's age.
FIRST_THRESHOLD_SLOTS: Final = 0.5
THRESHOLD_SLOTS: Final = 10.0
THRESHOLD_GROWTH: Final = 2e-5
# Where the rule itself loses much, losses are noisy: the threshold also counts the rule's, this many times over.
NOISE: Final = 100.0
# A lead over the rule is remembered up to this many slots' traffic, so that one burst does not end a long good run.
CREDIT_SLOTS: Final = 100.0
# The twin doubles the work of a slot, so it pauses between rounds while the policy loses at most this share of what
# the rule did. A round in which neither has lost anything ends early.
CLEAR_WIN: Final = 0.5
ROUND_SLOTS: Final = 1000
QUIET_ROUND_SLOTS: Final = 125
PAUSE_SLOTS: Final = 7000
# After a fallback, the rule decides for at least this long. Each fallback doubles it.
FIRST_PROBATION_SLOTS: Final = 500
LONGEST_PROBATION_SLOTS: Final = 64_000


class Losses:
    """What each lost in a stretch of slots."""

    def __init__(self) -> None:
        self.slots = 0
        self.policy = 0.0
        self.rule = 0.0

    def add(self, policy_lost: float, rule_lost: float) -> None:
        self.slots += 1
        self.policy += policy_lost
        self.rule += rule_lost


class Counterfactual:
    """The twin, with the decisions that are on their way to it."""

    def __init__(self, twin: Any, follower: AnyProblem, due: list[Any], runs_rule: bool) -> None:
        self.runs_rule = runs_rule
        self._twin = twin
        self._follower = follower
        self._due = list(due)
        self._kept: list[Any] = []

    def step(self, slot: int, real: Any, actor: Actor) -> float:
        """Returns the QoS that the twin lost in the reported slot."""
        modelled = self._follower.observe(self._twin.step(slot, real, self._due.pop(0)), self._due, True)
        if features := getattr(real, "features", None):
            modelled.features = features
        self._due.append(actor(self._follower, modelled, self.runs_rule, self._kept))
        return float(modelled.qos_lost)


class SafetyMonitor:
    """A one-sided CUSUM test on the QoS that the policy loses beyond the rule."""

    def __init__(self) -> None:
        self.policy_trusted = True
        self.fallbacks = 0
        # Both count only the slots that were compared.
        self.policy_qos_lost = 0.0
        self.rule_qos_lost = 0.0
        self._slots = 0
        self._traffic = 0.0
        self._threshold_slots = FIRST_THRESHOLD_SLOTS
        self._lead = 0.0
        self._probation_slots = FIRST_PROBATION_SLOTS // 2
        self._round = Losses()
        # Since the lead was last at its best: after a fallback, the evidence for it.
        self._decline = Losses()
        self._counterfactual: Counterfactual | None = None
        self._has_twin = True
        # Without a twin: the mean loss a slot under the rule.
        self._rule_loss = 0.0
        self._rule_slots = 0
        # A policy that has lost nothing can't be worse than the rule, so the twin starts out paused.
        self._pause_slots = ROUND_SLOTS
        self._pause_lead = 0.0
        self._pause_allowance = 0.0
        self._paused = False

    @property
    def verdict(self) -> str:
        """Why the rule has the cell; empty while the policy is trusted."""
        if self.policy_trusted:
            return ""
        seen = self._decline
        return (
            f"the rule decides for now, since in one stretch of {seen.slots:,} slots the policy lost "
            f"{seen.policy:,.4g} of weighted QoS where the rule would have lost {seen.rule:,.4g}"
        )

    def state(self) -> dict[str, Any]:
        """What a restart must keep, as JSON values."""
        seen = self._decline
        return {
            "trusted": self.policy_trusted,
            "probation_slots": self._probation_slots,
            "threshold_slots": self._threshold_slots,
            "decline": [seen.slots, seen.policy, seen.rule],
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self.policy_trusted = bool(state["trusted"])
        self._probation_slots = int(state["probation_slots"])
        self._threshold_slots = float(state["threshold_slots"])
        slots, policy, rule = state["decline"]
        self._decline.slots, self._decline.policy, self._decline.rule = int(slots), float(policy), float(rule)

    def interrupt(self) -> None:
        """Start the twin afresh at the next report, since it has missed some of the demand."""
        self._counterfactual = None

    def pauses(self, policy_lost: float) -> bool:
        """Whether the twin can skip this slot. It wakes when the policy stops clearly beating the rule."""
        if not self._pause_slots or not self._has_twin:
            return False
        lead = self._pause_lead + self._pause_allowance - policy_lost
        self._pause_lead = min(lead, self._threshold_slots * self._traffic)
        self._pause_slots = self._pause_slots - 1 if lead >= 0 else 0
        return lead >= 0

    def note_rule(self, lost: float) -> None:
        """Take in a slot that the rule decided, or a policy that is still the rule."""
        self._rule_slots = min(self._rule_slots + 1, FIRST_PROBATION_SLOTS)
        self._rule_loss += (lost - self._rule_loss) / self._rule_slots

    def compare(
        self, problem: AnyProblem, slot: int, real: Any, due: list[Any], policy_leads: bool, actor: Actor, counts: bool
    ) -> None:
        """Take in the reported slot. `due` is what the cell applies from the next one on.

        A slot `counts` unless its decision was not applied, which is nobody's loss.
        """
        counterfactual = self._counterfactual
        if self._has_twin and (counterfactual is None or counterfactual.runs_rule != policy_leads):
            # Backlog that the policy ran up while the twin paused is not the rule's to answer for.
            if twin := problem.twin(real, not self._paused):
                self._counterfactual = Counterfactual(twin[0], twin[1], due, policy_leads)
                self._pause_slots, self._paused = 0, False
                return
            self._has_twin = False
        other_lost = self._rule_loss if counterfactual is None else counterfactual.step(slot, real, actor)
        if not counts:
            return
        if policy_leads:
            self._record(real.qos_lost, other_lost, real.qos_offered)
        elif self._has_twin:
            self._record(other_lost, real.qos_lost, real.qos_offered)
        else:
            self._round.add(0.0, real.qos_lost)
        if self._judge(may_pause=policy_leads and self._has_twin):
            aged_slots = self._round.slots + self._pause_slots
            self._threshold_slots = min(self._threshold_slots + aged_slots * THRESHOLD_GROWTH, THRESHOLD_SLOTS)
            self._round = Losses()

    def _record(self, policy_lost: float, rule_lost: float, offered: float) -> None:
        self.policy_qos_lost += policy_lost
        self.rule_qos_lost += rule_lost
        self._round.add(policy_lost, rule_lost)
        self._slots += 1
        self._traffic += (offered + NOISE * rule_lost - self._traffic) / min(self._slots, ROUND_SLOTS)
        self._lead = min(self._lead + rule_lost * (1 + TOLERANCE) - policy_lost, CREDIT_SLOTS * self._traffic)
        if self.policy_trusted:
            decline = self._decline
            decline.add(policy_lost, rule_lost)
            if decline.policy <= decline.rule * (1 + TOLERANCE):
                decline.slots, decline.policy, decline.rule = 0, 0.0, 0.0

    def _judge(self, may_pause: bool) -> bool:
        """Returns whether the round is over."""
        latest, threshold = self._round, self._threshold_slots * self._traffic
        if not self.policy_trusted:
            if latest.slots < self._probation_slots:
                return False
            self.policy_trusted = latest.policy <= latest.rule * (1 + TOLERANCE)
            self._lead = 0.0
            if self.policy_trusted:
                self._decline = Losses()
        elif self._lead < -threshold:
            self.policy_trusted = False
            self.fallbacks += 1
            self._probation_slots = min(2 * self._probation_slots, LONGEST_PROBATION_SLOTS)
        elif latest.slots < (ROUND_SLOTS if latest.policy or latest.rule else QUIET_ROUND_SLOTS):
            return False
        elif latest.policy <= (CLEAR_WIN if self._has_twin else 1.0) * latest.rule:
            self._probation_slots = max(self._probation_slots * 7 // 8, FIRST_PROBATION_SLOTS // 2)
            if may_pause:
                self._pause_slots, self._pause_lead = PAUSE_SLOTS, threshold / 4
                self._pause_allowance = latest.rule * CLEAR_WIN / ROUND_SLOTS
                self._counterfactual, self._paused = None, True
        return True
