"""The plane `spare`: learning gets the blocks that the users are not expected to need."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mypy_extensions import mypyc_attr

from slotwise.backends.planes.fixed import OutOfBand
from slotwise.controller.core.messages import NO_BUDGET, Budget
from slotwise.controller.core.plugins import Context
from slotwise.controller.core.problem import AnyProblem


@dataclass(frozen=True)
class SpareSettings:
    # Spare or not, learning gets this share of the blocks, so that it can't starve; on a wide link, no more than
    # this many blocks a slot.
    floor_share: float = 0.0005
    floor_blocks: float = 0.01
    # It may also take this share of what the users are losing anyway, times a gain from 0 to 1.
    loss_share: float = 0.01
    # The gain halves at each review, unless losses have fallen by this factor. It is 1 again when losses have grown
    # by that factor, or traffic has changed by that share.
    review_slots: int = 4000
    improved: float = 0.8
    worsened: float = 2.0
    shifted: float = 0.1
    # Each block's worth that is lost in a slot that paid for learning adds a block to the margin of spare blocks
    # that is left alone. The margin shrinks by this share of all losses, times the gain, and by that of the link.
    margin_loss_share: float = 0.03
    margin_link_share: float = 2e-5


@mypyc_attr(allow_interpreted_subclasses=True)
class Spare(OutOfBand):
    def __init__(self, context: Context[AnyProblem], settings: SpareSettings | None = None) -> None:
        super().__init__(context)
        self.in_band, self.queue_samples = True, 128
        self._settings = settings = settings or SpareSettings()
        self._blocks = float(context.problem.capacity.blocks)
        self._floor_blocks = min(settings.floor_share * self._blocks, settings.floor_blocks)
        self._granted = deque([0], maxlen=context.problem.spec.control_delay_slots + 1)
        self._owed_blocks = self._margin_blocks = 0.0
        self._gain = 1.0
        self._slots = 0
        self._lost = self._offered = 0.0
        # Means a slot, over past reviews.
        self._usual_lost = self._usual_offered = 0.0

    def budget(self, observation: Any, wanted_blocks: int, granted_blocks: int) -> Budget:
        self._granted.append(granted_blocks)
        # Spare blocks count towards the floor. That credit is capped, so that learning can't be starved for long.
        self._owed_blocks = max(self._owed_blocks - granted_blocks, -10.0) + self._floor_blocks
        self._watch(float(observation.qos_lost), float(observation.qos_offered))
        if not wanted_blocks:
            self._owed_blocks = min(self._owed_blocks, 1.0)
            return NO_BUDGET
        return Budget(0, wanted_blocks, max(min(int(self._owed_blocks), wanted_blocks), 0), int(self._margin_blocks))

    def admit(self, queue_fill: float) -> float:
        return float(queue_fill <= 0.5 or self._random() < math.pow(2 - 2 * queue_fill, 3.0))

    def progress(self) -> dict[str, float]:
        """These names are those of the metrics and of the checkpoints."""
        return {
            "eagerness": self._gain,
            "reserve_blocks": self._margin_blocks,
            "usual_qos_lost": self._usual_lost,
            "usual_qos_offered": self._usual_offered,
        }

    def resume(self, progress: Mapping[str, float]) -> None:
        kept = [float(progress.get(name, value)) for name, value in self.progress().items()]
        self._gain, self._margin_blocks, self._usual_lost, self._usual_offered = kept

    def _watch(self, lost: float, offered: float) -> None:
        settings, blocks = self._settings, self._blocks
        change = -settings.margin_link_share * blocks
        if lost:
            lost_blocks = blocks * lost / max(offered, lost)
            self._owed_blocks = min(self._owed_blocks + settings.loss_share * self._gain * lost_blocks, blocks)
            change = min(float(self._granted[0]), lost_blocks) - settings.margin_loss_share * self._gain * lost_blocks
        self._margin_blocks = min(max(self._margin_blocks + change, 0.0), blocks)
        self._lost += lost
        self._offered += offered
        self._slots += 1
        if self._slots == settings.review_slots:
            self._review(self._lost / self._slots, self._offered / self._slots)
            self._slots, self._lost, self._offered = 0, 0.0, 0.0

    def _review(self, lost: float, offered: float) -> None:
        settings = self._settings
        steady = math.isclose(offered, self._usual_offered, rel_tol=settings.shifted)
        if lost > settings.worsened * self._usual_lost or not steady:
            self._gain = 1.0
        elif lost >= settings.improved * self._usual_lost:
            self._gain /= 2
        self._usual_lost += (lost - self._usual_lost) / 2
        self._usual_offered += (offered - self._usual_offered) / 2
