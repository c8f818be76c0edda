"""A quota cell as one report leaves it."""

from typing import Any

from slotwise.controller.problems.quota.need import Need, Trial
from slotwise.controller.problems.quota.rule import Claim, Division
from slotwise.controller.problems.quota.spec import QuotaAllocation


class SlaState:
    """Shares are of the cell."""

    def __init__(self, need: Need, claim: Claim, ended: Trial | None) -> None:
        traffic = need.traffic
        self.claim = claim
        # The trial that the reported slot ended, if it did, and the latest.
        self.ended, self.latest = ended, need.latest
        self.weight: float = need.window.weight
        self.trial_slots = need.trial_slots
        self.log_headroom, self.surprise = need.log_headroom, need.surprise
        self.load_share = traffic.load / traffic.capacity
        self.used_share, self.ues = traffic.used, traffic.ues
        # The time to send the backlog, over the latency bound or else a tenth of a second.
        self.waiting = traffic.wait / (need.bound or 0.1)


class QuotaObservation:
    def __init__(self, applied: QuotaAllocation, slas: list[SlaState], division: Division, capped: list[bool]) -> None:
        self.applied = applied
        # Those of each slice in turn.
        self.slas = slas
        # The rule's, for the whole cell.
        self.division = division
        # By slice: whether what it takes beyond its rates is taken from best effort.
        self.capped = capped
        # The weight of the trials that ended in this slot, and of those that regret.py blames on the policy.
        self.qos_offered = self.qos_lost = 0.0
        self.features: Any = None
