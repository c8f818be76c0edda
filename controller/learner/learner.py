"""The learning loop of one policy: samples, reward, replay, updates, weights. It owns no thread or file."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from slotwise.controller.core.extras import EXACT, name_key
from slotwise.controller.core.messages import Arrays, Floats, Weights
from slotwise.controller.core.plugins import LearningPolicy, Reward, Trainer, migrated
from slotwise.controller.core.samples import Scorer
from slotwise.controller.core.spec import CellSpec
from slotwise.controller.errors import SlotwiseError
from slotwise.controller.learner.replay import Replay

# One call makes at most this many updates, so that a driver with several learners gets to all of them.
ROUND_UPDATES = 64
# A learner that falls further behind than this skips updates, since fresh samples are worth more.
MOST_OWED_UPDATES = 4096
# After this many rounds in a row that were set back, training is taken to be broken.
MOST_DIVERGED_ROUNDS = 10


class Learner:
    def __init__(
        self, policy: LearningPolicy[Any, Any], trainer: Trainer, reward: Reward, seed: int, cells: dict[int, CellSpec]
    ) -> None:
        self.layout = layout = policy.layout
        self.reward = reward
        self.replay = Replay(trainer.replay_rows, layout.width)
        self.version = 0
        self.rows = 0
        self.updates = 0
        self.loss = 0.0
        # Times that training produced weights that were not finite, and was set back.
        self.divergences = self._diverged_rounds = 0
        self._policy = policy
        self.trainer = trainer
        self._on_policy = getattr(trainer, "on_policy", False)
        self._cells = cells
        self._rng = np.random.default_rng(seed)
        self._owed_updates = 0.0
        self._last_good = trainer.weights()

    def introduce(self, spec: CellSpec) -> None:
        """Tell the reward of a further cell that feeds this learner, or of a cell's new description."""
        self._cells[name_key(spec.cell_id)] = spec

    def feed(self, samples: bytes) -> None:
        """Take paid samples. Call it also when there are none, so that late labels can come in."""
        rows = self.layout.decode(samples)
        rows, rewards = self.reward.label(rows[np.isfinite(rows).all(axis=1)], self.layout)
        if self._on_policy:
            # Such a row's last column before the weight is the version that made it.
            fresh = rows[:, -2] == self.version % EXACT
            rows, rewards = rows[fresh], rewards[fresh]
        if len(rows):
            self.replay.add(rows, rewards)
            self.rows += len(rows)
            owed = self._owed_updates + len(rows) / self.trainer.rows_per_update
            self._owed_updates = min(owed, MOST_OWED_UPDATES)

    def train(self, give_way: Callable[[], None] = lambda: None) -> Weights | None:
        """Make a round of the updates that are due. Returns the new weights, or None if there are none.

        Raises SlotwiseError if training keeps diverging.
        """
        trainer = self.trainer
        count = min(int(self._owed_updates), ROUND_UPDATES)
        if self._on_policy:
            if not self.version:
                return self._publish(self._last_good)
            count = int(self.replay.size >= trainer.batch_rows)
        if not count or self.replay.size < trainer.warmup_rows or not self.reward.ready:
            return None
        if self._on_policy:
            rows, rewards = self.replay.drain()
        else:
            self._owed_updates -= count
            rows, rewards = self.replay.draw(self._rng, (count, trainer.batch_rows))
        give_way()
        score = self._scorer()
        if score is not None:
            rewards = score(self.layout.outcomes(rows, with_context=True)).sum(axis=-1)
        loss = trainer.update(replace(self.layout.batches(rows, rewards, score), give_way=give_way))
        arrays = trainer.weights()
        if not (math.isfinite(loss) and all(np.isfinite(array).all() for array in arrays.values())):
            self.divergences += 1
            self._diverged_rounds += 1
            trainer.adopt(self._last_good)
            if self._diverged_rounds >= MOST_DIVERGED_ROUNDS:
                what = "the loss or the weights" if np.isfinite(rewards).all() else "the rewards"
                raise SlotwiseError(f"nothing is being learned: in round after round, {what} were not finite")
            return None
        self._diverged_rounds = 0
        self.updates += count
        self.loss = loss
        return self._publish(arrays)

    def weights(self) -> Weights:
        return Weights(self.version, self._last_good)

    def adopt(self, arrays: Arrays) -> Weights:
        """Go on from other weights, which get the next version number."""
        self.trainer.adopt(migrated(self._policy, arrays))
        return self._publish(self.trainer.weights())

    def state(self) -> Arrays:
        """Everything that a restart needs, as named arrays."""
        parts = {"trainer": self.trainer.state(), "reward": self.reward.state()}
        return {
            "counts": np.array([self.version, self.rows, self.updates], np.int64),
            "replay": self.replay.contents(),
            **{f"{part}/{name}": array for part, arrays in parts.items() for name, array in arrays.items()},
        }

    def restore(self, state: Arrays) -> None:
        """Resume a new learner from `state`. Raises ValueError or KeyError if that is of another shape."""
        state = migrated(self._policy, state)
        self.trainer.restore(section(state, "trainer"))
        self.reward.restore(section(state, "reward"))
        self.replay.add(state["replay"][:, :-1], state["replay"][:, -1])
        self.version, self.rows, self.updates = state["counts"].tolist()
        self._last_good = self.trainer.weights()

    def _scorer(self) -> Scorer | None:
        score, columns = self.reward.score, self.layout.outcome
        if score is None or getattr(self.reward, "reads_context", False):
            return score

        def without_context(outcomes: Floats) -> Floats:
            return score(outcomes[..., :columns])

        return without_context

    def _publish(self, arrays: Arrays) -> Weights:
        if self._on_policy:
            self.replay.drain()
        self.version += 1
        self._last_good = arrays
        return self.weights()


def section(arrays: Arrays, part: str) -> Arrays:
    """The arrays whose names start with `part/`, without that prefix."""
    prefix = f"{part}/"
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
