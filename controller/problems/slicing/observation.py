"""What the controller knows of each slice, worked out from as little as backlog and served bytes."""

import math
from typing import Any, Final

from mypy_extensions import mypyc_attr

from slotwise.controller.problems.slicing.estimators import ArrivalForecast, ChannelEstimate, NeedEstimate, QueueAges
from slotwise.controller.problems.slicing.link import Requirement
from slotwise.controller.problems.slicing.settings import SlicingSettings
from slotwise.controller.problems.slicing.spec import SlicingSpec

# The margin of a slice that has neither a deadline nor a queue limit.
BOUNDLESS: Final = 1e9
# A counter that wraps looks like a vast burst. So that one can't spoil the forecasts for long, they count no more
# in a slot than the whole link carries in this many.
BURST_SLOTS: Final = 32.0
# Blocks beyond a slice's minimum share count towards it for this many slots.
CREDIT_SLOTS: Final = 100.0
# Stale counters still show a backlog that lasts. It is cleared over this many slots.
STALE_DRAIN_SLOTS: Final = 2048.0


@mypyc_attr(serializable=True)
class SliceState:
    """One slice after the reported slot. Amounts are in blocks, at what a block now carries for this slice."""

    applied: int
    # What a block carries, as a multiple of the cell's block_bytes.
    efficiency: float
    # Whether blocks have stopped carrying anything. Such a slice has no forecast, and claims nothing.
    outage: bool
    arrivals: float
    served: float
    lost: float
    # QoS that served packets lost by waiting.
    late: float
    backlog: float
    # Of the packets served. The least and the greatest are the mean, unless the cell reports them.
    latency_slots: float
    least_latency_slots: float
    greatest_latency_slots: float
    # How many more packets could have waited without any loss of QoS. Negative when some are late.
    margin: float
    # Arrivals a slot: the long-run mean and deviation, and the recent level.
    mean: float
    deviation: float
    recent: float
    # Decisions in flight: their sum, and the newest.
    in_flight: float
    newest: int
    # Blocks a slot that it has had of late.
    usage: float
    # Packets' worth of QoS that it has lost a slot, over the long run.
    usual_loss: float
    # The rest are forecasts for the slot being decided, which comes after the control delay.
    # Its arrivals, and what will be waiting before them.
    forecast: float
    waiting: float
    # Blocks that it must get to lose nothing. Negative by the slack, when there is some.
    urgent: float
    # How near the queue is to losing QoS, from 0 to 1.
    pressure: float
    # The blocks that lose nothing half of the time, and the scale of their logistic distribution; 0 if they are known.
    need: float
    need_scale: float
    # Blocks that are due to it under its minimum share.
    owed: int


@mypyc_attr(serializable=True)
class SlicingObservation:
    """It is kept for several slots, so it does not hold on to the report: many cells would crowd the cache."""

    def __init__(
        self, slot: int, slices: list[SliceState], qos_lost: float, qos_offered: float, credible: bool
    ) -> None:
        self.slot = slot
        # False while served bytes don't follow the blocks, so that nothing can be learned from them.
        self.credible = credible
        self.features: Any = None
        self.slices = slices
        self.qos_lost = qos_lost
        self.qos_offered = qos_offered


class SliceObserver:
    """Follows one slice. Its own amounts are in packets of the cell's block_bytes."""

    def __init__(self, terms: Requirement, cell: SlicingSpec, share: float, settings: SlicingSettings) -> None:
        """`share` is the slice's part of all weights."""
        self._made_from = terms, cell, share, settings
        blocks: int = cell.blocks
        self._terms = terms
        self._delay: int = cell.control_delay_slots
        self._blocks = float(blocks)
        self._greatest_burst = BURST_SLOTS * blocks
        self._limit = min(terms.limit, BOUNDLESS)
        self._soft = terms.grace is not None and terms.grace != terms.expiry
        # Where nothing can wait and losses are not reported, demand shows only in the blocks that it fills.
        self._hidden: bool = terms.expiry == 0 and not cell.reports_loss
        self._headroom: float = settings.headroom_deviations
        self._probe_blocks: float = settings.probe_share * blocks / len(cell.slices)
        self._share_blocks: float = settings.minimum_share * blocks * share
        self.ages = QueueAges(terms.horizon)
        self.channel = ChannelEstimate(settings.channel_rate, blocks // len(cell.slices))
        self.traffic = ArrivalForecast(settings.traffic_rate, settings.recent_rate)
        self._need = NeedEstimate(self._delay, settings.loss_feedback)
        self.backlog = self._usual_loss = self._usage = self._owed = 0.0

    def copy(self) -> "SliceObserver":
        other = SliceObserver(*self._made_from)
        other.recall(self.averages(), 1.0)
        other.ages, other.backlog, other._usage = self.ages.copy(), self.backlog, self._usage
        other._need.offset, other._usual_loss = self._need.offset, self._usual_loss
        return other

    def averages(self) -> list[float]:
        past = self.traffic
        return [past.rate, past.mean, past.recent, past.variance, past.covariance, self.channel.efficiency]

    def recall(self, averages: list[float], scale: float) -> None:
        """`scale` is the size of a packet then, in today's packets."""
        past = self.traffic
        past.rate, past.mean, past.recent = averages[0], averages[1] * scale, averages[2] * scale
        past.variance, past.covariance = averages[3] * scale * scale, averages[4] * scale * scale
        past.latest, self.channel.efficiency = past.mean, averages[5]

    def skip(self, slots: int, blocks: int) -> None:
        """Slots that were not reported are taken to have had the usual arrivals, and these blocks."""
        mean = self.traffic.mean
        for _ in range(slots):
            self.ages.add(mean)
        self.backlog = min(max(self.backlog + slots * (mean - blocks * self.channel.efficiency), 0.0), self._limit)

    def update(
        self, applied: int, backlog: float, served: float, lost: float, latency_slots: float, carried: float, slots: int
    ) -> SliceState:
        """Take in a report that came `slots` after the last, or 0 for the first. Below 0 stands for not reported."""
        terms, traffic, previous = self._terms, self.traffic, self.backlog
        expired = previous - served - self.ages.newer(terms.expiry - 1) if terms.expiry and slots else 0.0
        if expired < 1e-6:
            expired = 0.0
        if lost < 0.0:
            lost = expired + self._unseen_loss(applied, backlog, served, expired)
        change = backlog - previous + served + lost if slots else traffic.mean
        arrivals = max(change, 0.0)
        self.ages.add(arrivals if terms.drops_oldest else max(arrivals - max(lost - expired, 0.0), 0.0))
        self.backlog = backlog
        self._usage += (applied - self._usage) / 64.0

        # A backlog at the end may have arrived after the service.
        self.channel.update(applied, served, (previous > served and backlog > 0.0) or lost > 0.0, carried)
        efficiency = self.channel.efficiency
        burst = self._greatest_burst * max(efficiency, 1.0)
        arrivals = min(arrivals, burst)
        if slots:
            # After a gap, the change holds the surprise of all of its slots.
            each = arrivals if slots == 1 else traffic.mean + (change - traffic.mean) / slots
            traffic.update(min(max(each, -burst), burst))

        late = 0.0
        if self._soft:
            if latency_slots < 0.0:
                latency_slots = float(self.ages.oldest(backlog + served / 2.0))
            late = served * (1.0 - terms.qos(float(round(latency_slots))))
        elif latency_slots < 0.0:
            # Little's law.
            latency_slots = backlog / traffic.mean if traffic.mean > 1e-3 else 0.0

        self._usual_loss += (lost + late - self._usual_loss) * traffic.rate

        per = 1.0 / efficiency
        state = SliceState()
        state.applied, state.usage, state.usual_loss = applied, self._usage, self._usual_loss
        state.efficiency, state.outage = efficiency, self.channel.outage
        state.arrivals, state.served, state.backlog = arrivals * per, served * per, backlog * per
        state.lost, state.late = lost * per, late * per
        state.latency_slots = state.least_latency_slots = state.greatest_latency_slots = latency_slots
        state.mean, state.recent = traffic.mean * per, traffic.recent * per
        state.deviation = math.sqrt(traffic.variance) * per
        margin = self._limit - backlog - served
        state.margin = (margin if terms.grace is None else min(margin, self.ages.newer(terms.grace) - backlog)) * per
        return state

    def _unseen_loss(self, applied: int, backlog: float, served: float, expired: float) -> float:
        mean = self.traffic.mean
        if backlog + served + expired >= self._limit:
            # A full queue hides its arrivals, so assume the usual ones.
            return max(mean - (backlog - self.backlog + served + expired), 0.0)
        if self._hidden and served >= 0.95 * applied * self.channel.efficiency:
            # Filled blocks are the only sign of loss. This is about a normal tail's excess.
            return max(mean - served, 0.0) + 0.4 * math.sqrt(self.traffic.variance)
        return 0.0

    def forecast(self, state: SliceState, in_flight: int, newest: int, held_slots: int, stale: bool) -> None:
        """Fill in the slot being decided. Its decision will be held for `held_slots`, so amounts are for each."""
        state.in_flight, state.newest = float(in_flight), newest
        grace = self._terms.grace
        state.forecast = state.waiting = state.urgent = state.pressure = state.need = state.need_scale = 0.0
        scale = self._headroom * (state.deviation + 0.4)
        if stale:
            state.forecast, state.need_scale = state.mean, scale
            state.need = state.urgent = state.mean + state.backlog / STALE_DRAIN_SLOTS
        elif not state.outage:
            self._forecast_queue(state, held_slots)
            if scale and grace is not None and grace < self._delay + held_slots:
                lost, idle = state.lost + state.late > 0.0, state.applied > state.served + 0.5
                state.need, state.need_scale = self._need.update(state.applied, lost, idle, state.urgent, scale), scale

        # A deficit counter. It is charged with decisions, not with reports, so that delay does not make it overpay.
        backlogged = state.backlog > 0.0 or state.lost > 0.0
        rate = self._probe_blocks + (self._share_blocks if backlogged and not state.outage else 0.0)
        credit = 1.0 if state.outage else 1.0 + CREDIT_SLOTS * rate
        self._owed = min(max(self._owed - newest * held_slots, -credit) + rate * held_slots, credit + rate)
        if not (backlogged or self._hidden):
            self._owed = min(self._owed, 0.0)
        state.owed = math.ceil(min(self._owed / held_slots, 2.0 * rate)) if self._owed > 0.0 else 0

    def _forecast_queue(self, state: SliceState, held_slots: int) -> None:
        ages, grace, limit, backlog = self.ages, self._terms.grace, self._limit, self.backlog
        delay, promised = self._delay + held_slots - 1, state.in_flight * state.efficiency
        coming, forecast = self.traffic.ahead(delay)
        waiting = backlog + coming - promised
        # Room is needed for the arrivals of the slot after, since they come before its service.
        urgent, pressure = waiting + 2.0 * forecast - limit, waiting / limit
        early = -math.inf
        if grace is not None and (seen := grace - ages.stride - delay) >= 0:
            # The packets that fall due have arrived already.
            due = backlog - ages.newer(seen) - promised
            early = self._too_big_to_wait(backlog - promised, seen, self._blocks * state.efficiency)
            if not self._soft:
                due = min(due, ages.newer(seen + held_slots) - ages.newer(seen))
            pressure = max(pressure, waiting / (waiting - due) if due < 0.0 < waiting else 1.0)
            urgent = max(urgent, due)
        elif grace is not None:
            if not self._soft:
                # What the blocks in flight can't serve in time will have expired.
                waiting -= max(backlog - promised * grace / delay, 0.0) if delay else 0.0
                waiting = min(waiting, (grace + held_slots - 1) * forecast)
            urgent = max(urgent, forecast + max(waiting, 0.0))
        if waiting <= 0.0:
            waiting = pressure = 0.0
        per = 1.0 / (state.efficiency * held_slots)
        state.forecast, state.waiting = forecast * per, waiting * per
        state.urgent, state.pressure = min(urgent, waiting + forecast) * per, min(pressure, 1.0)
        state.need = max(state.urgent, early * per)

    def _too_big_to_wait(self, unserved: float, seen: int, link: float) -> float:
        """The packets that must go now, since the link could not carry them all in the slots before they fall due.

        Slots are tried in powers of two, each with half of the link, which covers those in between.
        """
        most, slots = -math.inf, 1
        while slots < 2 * seen and unserved > slots * link / 2.0:
            most = max(most, unserved - self.ages.newer(max(seen - slots, 0)) - slots * link / 2.0)
            slots *= 2
        return most
