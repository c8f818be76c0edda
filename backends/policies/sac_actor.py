"""What the two SAC policies share with their trainer: the preset, and the meaning of the actor's outputs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from slotwise.controller.core.messages import Floats

ACTIONS = 3
# The actor's second output for an action picks the logarithm of its deviation from this range.
LEAST_LOG_DEVIATION, GREATEST_LOG_DEVIATION = -7.0, 1.0
LOG_DEVIATION_MIDDLE = (GREATEST_LOG_DEVIATION + LEAST_LOG_DEVIATION) / 2
LOG_DEVIATION_REACH = (GREATEST_LOG_DEVIATION - LEAST_LOG_DEVIATION) / 2

# From actions [row, action] to the slope of each row's value in them.
Slope = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Preset:
    # The actor takes a whole observation and gives a pair for each action, or a third of one and gives one pair.
    actor_sizes: tuple[int, ...]
    critic_sizes: tuple[int, ...]
    actor_rate: float
    critic_rate: float
    gamma: float
    first_alpha: float
    # The temperature is tuned to hold each action's deviation at this, given the number of updates so far.
    target_deviation: Callable[[int], float]
    rows_per_update: float
    warmup_rows: int
    publish_every_updates: int = 1
    # The critics see actions multiplied by this.
    action_gain: float = 1.0
    # Young critics are mostly noise, so at first actions are also drawn towards 0, this strongly.
    first_pull: float = 0.0
    # By action, whether values below 0 all do what 0 does. No slope would lead back from there, so one is supplied.
    one_sided: ArrayLike = False


def log_deviation(output: Floats) -> Floats:
    scaled: Floats = np.add(LOG_DEVIATION_MIDDLE, LOG_DEVIATION_REACH * np.tanh(output))
    return scaled


def output_for(deviation: float) -> float:
    return float(np.arctanh((np.log(deviation) - LOG_DEVIATION_MIDDLE) / LOG_DEVIATION_REACH))
