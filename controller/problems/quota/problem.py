"""The quota problem, as the core sees it. One instance follows one cell."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Final, get_args

import numpy as np

from slotwise.controller.core.columns import Columns
from slotwise.controller.core.lists import as_list, total
from slotwise.controller.core.messages import Arrays, Budget, Floats, Proposal
from slotwise.controller.core.problem import Capacity
from slotwise.controller.errors import ReportError
from slotwise.controller.problems.quota import outcome
from slotwise.controller.problems.quota.limits import Limits, fit
from slotwise.controller.problems.quota.need import MOST_LOG_HEADROOM, Need
from slotwise.controller.problems.quota.observation import QuotaObservation, SlaState
from slotwise.controller.problems.quota.regret import Regret
from slotwise.controller.problems.quota.rule import Claim, Divider, Division, claim_of
from slotwise.controller.problems.quota.spec import (
    REQUIRED_COLUMNS,
    ROUNDING,
    OptionalColumn,
    QuotaAllocation,
    QuotaReport,
    QuotaSpec,
)
from slotwise.controller.problems.quota.traffic import PACKET_BYTES, Direction, Traffic

# The columns that have a greatest value. CQI 15 is the best, and rounding may take a share a little over 1.
GREATEST: Final = {
    "applied_min_share": 1.001,
    "applied_max_share": 1.001,
    "applied_dedicated_share": 1.001,
    "cqi": 15.001,
    "late_ratio": 1.001,
    "uplink_late_ratio": 1.001,
}
# A remembered burst size counts for this many readings.
RECALLED_READINGS: Final = 100.0


class QuotaProblem:
    outcome_columns: ClassVar[tuple[str, ...]] = outcome.COLUMNS

    def __init__(self, spec: QuotaSpec, by_formula: bool = True) -> None:
        self.spec = spec
        self.limits = Limits(spec)
        self._blocks: int = spec.blocks
        # Callers round shares to whole blocks, or to whole percents.
        self.resolution: float = max(1 / spec.blocks, 0.01)
        floor_blocks = math.ceil(total(self.limits.floors) * spec.blocks - 1e-6)
        self.capacity = Capacity(spec.blocks, floor_blocks, spec.link_bps / 8 * spec.slot_seconds / spec.blocks)
        self._divider = Divider(self.limits.floors, self.limits.ceilings)
        reported, count = {*REQUIRED_COLUMNS, *spec.reports}, len(spec.slices)
        self._columns = Columns({name: count * (name in reported) for name in _all_columns()})
        self._greatest = [(name, greatest) for name, greatest in GREATEST.items() if name in reported]
        directions = [False, True] if "uplink_served_bytes" in reported else [False]
        self._traffic = [[Traffic(spec, part, uplink) for part in spec.slices] for uplink in directions]
        self.needs = [
            Need(spec, index, sla, self._traffic[sla.uplink][index])
            for index, part in enumerate(spec.slices)
            for sla in part.slas
        ]
        # Another reward may rank the SLAs otherwise than their weights do.
        self._regret = Regret([need.window.weight if by_formula else 1.0 for need in self.needs], spec.max_step_share)
        self._best_effort = [index for index, part in enumerate(spec.slices) if not part.slas]
        # Of the latest decision: its claims, and whether it was meant to keep each.
        self._decided: QuotaAllocation | None = None
        self._claims: list[Claim] = []
        self._kept = [True] * len(self.needs)

    def check(self, report: QuotaReport) -> QuotaReport:
        report = self._columns.check(report)
        for name, greatest in self._greatest:
            values: list[float] = as_list(getattr(report, name))
            for index, value in enumerate(values):
                if value > greatest:
                    raise ReportError(f"{name}[{index}]", f"must be from 0 to {greatest:.0f}; got {value:g}")
        return report

    def observe(self, report: QuotaReport, in_flight: list[QuotaAllocation], follows: bool) -> QuotaObservation:
        for place, traffics in enumerate(self._traffic):
            columns = Direction(report, place == 1)
            for index, traffic in enumerate(traffics):
                traffic.update(columns, index, follows)
        applied = QuotaAllocation(
            _shares(report.applied_min_share),
            _shares(report.applied_max_share),
            _shares(report.applied_dedicated_share),
        )
        slas = []
        for need, kept in zip(self.needs, self._kept):
            ended = need.update(applied.min_share[need.index])
            slas.append(SlaState(need, claim_of(need, kept), ended))
        division = self._divider.divide([sla.claim for sla in slas], 1.0)
        observation = QuotaObservation(applied, slas, division, self._capped(slas))
        observation.qos_lost, observation.qos_offered = self._regret.update(slas, applied.min_share, division.shares)
        return observation

    def rule(self, observation: QuotaObservation, blocks: int) -> Proposal[QuotaAllocation]:
        return Proposal(self.allocate(observation, None, blocks)[0])

    def allocate(
        self, observation: QuotaObservation, log_bids: list[float] | None, blocks: int
    ) -> tuple[QuotaAllocation, Division]:
        """The rule's allocation, were each slice's weights multiplied by its bid."""
        claims, division = [sla.claim for sla in observation.slas], observation.division
        if log_bids is not None and any(log_bids):
            claims = [claim.bidding(log_bids[claim.index]) for claim in claims]
            division = self._divider.divide(claims, blocks / self._blocks)
        elif blocks < self._blocks:
            division = self._divider.divide(claims, blocks / self._blocks)
        least, ceilings = division.shares[:], self.limits.ceilings
        most = [share if capped else ceiling for share, ceiling, capped in zip(least, ceilings, observation.capped)]
        for claim in claims:
            most[claim.index] = min(max(most[claim.index], claim.safe), ceilings[claim.index])
        return QuotaAllocation(least, most, self.limits.dedicated[:]), division

    def guard(self, allocation: QuotaAllocation, learning_blocks: int) -> QuotaAllocation:
        return self.limits.guard(allocation, 1 - learning_blocks / self._blocks)

    def commit(
        self, observation: QuotaObservation, proposal: Proposal[QuotaAllocation], budget: Budget, protect: bool
    ) -> tuple[QuotaAllocation, int]:
        """Spare quota is what no SLA needs to be safe. Learning waits where a slice may not yet shrink for it."""
        limits, given = self.limits, proposal.allocation
        wanted = QuotaAllocation(_shares(given.min_share), _shares(given.max_share), _shares(given.dedicated_share))
        self._claims = [sla.claim for sla in observation.slas]
        self._kept = [wanted.min_share[claim.index] >= claim.least for claim in self._claims]
        learning_blocks, room = budget.reserved, 1 - budget.reserved / self._blocks
        if budget.most or budget.least:
            needed = limits.floors[:]
            for claim in self._claims:
                needed[claim.index] = max(needed[claim.index], min(claim.safe, wanted.min_share[claim.index]))
            taken = budget.take(self._free_blocks(needed) - budget.reserved)
            learning_blocks = max(min(learning_blocks + taken, self._free_blocks(limits.floors)), learning_blocks)
            room = 1 - learning_blocks / self._blocks
            wanted.min_share = fit(fit(wanted.min_share, needed, room), limits.floors, room)
        before = self._decided
        if before is None or budget.reserved:
            before = self.guard(before or observation.applied, budget.reserved)
        self._decided = decided = limits.step(before, wanted, room)
        return decided, min(learning_blocks, max(self._free_blocks(decided.min_share), budget.reserved))

    def twin(self, observation: QuotaObservation, with_backlog: bool) -> None:
        """Demand reacts to quotas, so no model can say what another would have done."""

    def formula(self, outcomes: Floats) -> Floats:
        return outcome.formula(outcomes)

    def memory(self) -> Arrays:
        """A row for each SLA. Its key is its slice's name and its targets, so a changed SLA starts afresh."""
        rows = [
            [need.log_headroom, need.traffic.burst, need.traffic.calibration, need.traffic.burst_readings]
            for need in self.needs
        ]
        return {"sla_keys": np.array(self.spec.sla_keys, np.int64), "slas": np.array(rows).reshape(-1, 4)}

    def recall(self, memory: Arrays) -> None:
        rows = dict(zip(memory["sla_keys"].tolist(), memory["slas"].tolist(), strict=True))
        for key, need in zip(self.spec.sla_keys, self.needs):
            if key in rows and np.isfinite(rows[key]).all() and rows[key][2] > 0:
                log_headroom, burst, calibration, readings = rows[key]
                need.log_headroom = min(max(float(log_headroom), -MOST_LOG_HEADROOM), MOST_LOG_HEADROOM)
                need.traffic.burst, need.traffic.calibration = max(float(burst), PACKET_BYTES), float(calibration)
                need.traffic.burst_readings = min(max(float(readings), 0.0), RECALLED_READINGS)

    def figures(self) -> Mapping[str, Sequence[float]]:
        count, decided = len(self.spec.slices), self._decided
        names = "has_sla sla_given_up sla_windows_total sla_missed_windows_total sla_missing_blocks need_share"
        figures = {name: [0.0] * count for name in names.split()}
        figures["sla_met"] = [1.0] * count
        for need, missing in zip(self.needs, self._missing_blocks()):
            index, window = need.index, need.window
            figures["has_sla"][index] = 1.0
            figures["sla_met"][index] *= window.met
            figures["sla_windows_total"][index] += window.windows
            figures["sla_missed_windows_total"][index] += window.missed
            for name, value in (("sla_given_up", min(missing, 1.0)), ("sla_missing_blocks", missing)):
                figures[name][index] = max(figures[name][index], value)
            figures["need_share"][index] = max(figures["need_share"][index], need.share)
        figures["min_share"] = decided.min_share[:] if decided else [0.0] * count
        figures["max_share"] = decided.max_share[:] if decided else self.limits.ceilings[:]
        by_slice = [[traffics[index] for traffics in self._traffic] for index in range(count)]
        figures["backlog_bytes"] = [sum([each.delivery.backlog for each in both], 0.0) for both in by_slice]
        figures["served_bytes_total"] = [sum([each.served_total for each in both], 0.0) for both in by_slice]
        return figures

    def notices(self) -> list[str]:
        notices = []
        slas = [(part.name, sla) for part in self.spec.slices for sla in part.slas]
        for (name, sla), need, missing in zip(slas, self.needs, self._missing_blocks()):
            subject, ceiling = f"the SLA of {name!r} ({sla})", self.limits.ceilings[need.index]
            if missing and ceiling < min(need.least, 1.0):
                notices.append(f"{subject} is given up: it needs {need.least:.0%} of the cell, over its ceiling_share")
            elif missing:
                notices.append(f"{subject} is given up for want of blocks; about {missing:,.0f} more would keep it")
            elif not need.window.met:
                notices.append(f"{subject} was missed in its latest window")
        return notices

    def _capped(self, slas: list[SlaState]) -> list[bool]:
        """A slice is held to its rates if it has no other target, keeps them, and best effort is waiting."""
        capped = [False] * len(self.limits.floors)
        safe = [0.0] * len(capped)
        for need, sla in zip(self.needs, slas):
            capped[need.index] = True
            safe[need.index] = max(safe[need.index], sla.claim.safe)
        for need in self.needs:
            if need.queues or not need.saturated or (need.latest.missed and need.latest.log_margin > 0.0):
                capped[need.index] = False
        # One maximum holds in both directions, so it must waste nothing in either.
        for traffics in self._traffic:
            if not any(traffics[index].standing for index in self._best_effort):
                for index, traffic in enumerate(traffics):
                    if traffic.standing or traffic.used > safe[index]:
                        capped[index] = False
        return capped

    def _missing_blocks(self) -> list[float]:
        """For each SLA that is given up, how many more blocks would make it safe. 0 for the others."""
        if not self._claims:
            return [0.0] * len(self.needs)
        shares, missing = self.limits.floors[:], []
        safe = [claim.safe / claim.need * claim.least for claim in self._claims]
        for claim, kept, share in zip(self._claims, self._kept, safe):
            if kept and not claim.idle and self._decided is not None:
                shares[claim.index] = max(shares[claim.index], min(share, self._decided.min_share[claim.index]))
        free = 1 - total(shares)
        for claim, kept, share in zip(self._claims, self._kept, safe):
            lacking = share - min(shares[claim.index] + free, self.limits.ceilings[claim.index])
            missing.append(0.0 if kept or claim.idle else max(float(math.ceil(lacking * self._blocks)), 0.0))
        return missing

    def _free_blocks(self, shares: list[float]) -> int:
        return max(int((1 + 2 * ROUNDING - total(shares)) * self._blocks), 0)


def _shares(values: Any) -> list[float]:
    return [min(float(value), 1.0) for value in as_list(values)]


def _all_columns() -> list[str]:
    return [*REQUIRED_COLUMNS, *get_args(OptionalColumn)]
