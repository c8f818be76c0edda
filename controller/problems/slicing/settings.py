"""The tuned constants of the slicing problem. docs/slicing.md says what each part earns."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SlicingSettings:
    # EWMA rates a slot: of traffic statistics, of the recent level of arrivals, and of what a block carries.
    traffic_rate: float = 1 / 1024
    recent_rate: float = 1 / 16
    channel_rate: float = 1 / 8
    # A waiting packet is worth its slice's weight times pressure to this power: little until the queue is near a loss.
    pressure_power: float = 4.0
    # A queue that has fallen behind its soft curve makes every packet late until it catches up.
    late_worth: float = 4.0
    # The scale of a blind slice's need, in deviations of its arrivals. With 0 it gets no headroom.
    headroom_deviations: float = 0.22
    # How far each slot's surprise, a loss or none, moves the log odds of a loss.
    loss_feedback: float = 0.12
    # The part of its weight's share that a backlogged slice always gets. Over any 1,000 slots it comes to a tenth.
    minimum_share: float = 0.125
    # The part of the link that, shared evenly, finds out whether slices can use blocks.
    probe_share: float = 1 / 32
    # The policy `dqn` multiplies or divides a slice's worth by this factor, or leaves it, for `hold_slots` at a time.
    # One of its steps is `step_slots` long.
    priority_factor: float = 4.0
    hold_slots: int = 64
    step_slots: int = 16
    # Once it explores, one step in this many is a sample while a priority stays as it was. Changes all are.
    steady_sample_every: int = 32
