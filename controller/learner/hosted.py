"""One policy in a learner: its learning loop, its checkpoints and its kept versions."""

import time
from contextlib import suppress
from pathlib import Path

from safetensors.numpy import load

from slotwise.controller.assembly import build_learner
from slotwise.controller.core.messages import Weights
from slotwise.controller.errors import InputError
from slotwise.controller.learner.learner import Learner
from slotwise.controller.learner.replay import Replay
from slotwise.controller.logs import log
from slotwise.controller.settings.service import LearningSettings
from slotwise.controller.storage.archive import Archive
from slotwise.controller.storage.archive_folder import ArchiveFolder
from slotwise.controller.storage.policy_file import PolicyFile, read_policy
from slotwise.controller.transport.wire import read_spec
from slotwise.proto.v1.learner_pb2 import Join

# However many policies share the memory, each keeps enough to warm up on.
FEWEST_REPLAY_ROWS = 2048


class HostedPolicy:
    def __init__(self, join: Join, version: int, folder: Path, settings: LearningSettings) -> None:
        """Resumes from the newest good checkpoint; failing that, from the controller's weights of `version`."""
        self._spec = read_spec(join.cell)
        self._backends = settings.model_copy(update={"policy": join.policy, "seed": join.seed})
        self._checkpoints = ArchiveFolder(folder / "checkpoints", settings.kept_checkpoints)
        self.versions = ArchiveFolder(folder / "versions", settings.kept_versions)
        self.learner = self._build()
        try:
            resumed = self._resume(join, version)
        except Exception:
            self.learner.reward.close()
            raise
        log.info("policy_joined", {"cell": self._spec.cell_id, "folder": folder, "updates": self.learner.updates})

        self.fed_at = time.monotonic()
        self.saves = 0
        self._wanted_rows = self._replay_rows = self.learner.trainer.replay_rows
        # When the oldest learning that no checkpoint holds was done.
        self.unsaved_since: float | None = None
        self._saved = self._progress() if resumed else (0, 0)

    def _build(self) -> Learner:
        return build_learner(self._spec, self._backends)

    def _resume(self, join: Join, version: int) -> bool:
        """Whether there was a checkpoint."""
        if self.learner.layout.width != join.row_width:
            raise InputError("the controller's samples have another shape than the learner's; run the same release")
        resumed = self._checkpoints.newest(self._restore)
        if not resumed and join.weights:
            self.learner.adopt(load(join.weights))
            self.learner.version = version
        self.number_above(max(self.versions.numbers(), default=0))
        return bool(resumed)

    def _restore(self, archive: Archive) -> bool:
        try:
            self.learner.restore(archive.arrays)
        except (ValueError, KeyError):
            # It may have taken a part.
            self.learner.reward.close()
            self.learner = self._build()
            raise
        return True

    def _progress(self) -> tuple[int, int]:
        return self.learner.version, self.learner.rows

    def _keep_version(self) -> None:
        file = PolicyFile(self._spec.problem, self._backends.policy, self.learner.weights())
        self.versions.add(file.archive(), self.learner.version)

    def number_above(self, version: int) -> None:
        """After a step back to a checkpoint, number the weights above those that were published since."""
        if version > self.learner.version:
            self.learner.version = version + 1

    def note_progress(self) -> None:
        if self.unsaved_since is None and self._progress() != self._saved:
            self.unsaved_since = time.monotonic()

    def fit_replay(self, budget_bytes: float) -> None:
        """Shrinks replay to its share of memory, or lets it grow back to what the trainer wants."""
        width = self.learner.layout.width
        rows = min(max(int(budget_bytes / 4 / (width + 1)), FEWEST_REPLAY_ROWS), self._wanted_rows)
        if rows != self._replay_rows:
            self._replay_rows = rows
            contents = self.learner.replay.contents()
            self.learner.replay = Replay(rows, width)
            self.learner.replay.add(contents[:, :-1], contents[:, -1])

    def save(self) -> None:
        """Raises OSError, and is then due again after one more interval."""
        learner, problem, policy = self.learner, self._spec.problem, self._backends.policy
        self.unsaved_since = time.monotonic()
        facts = {"problem": problem, "policy": policy, "reward": self._backends.reward, "cell": self._spec.cell_id}
        self._checkpoints.add(Archive("learner", facts, learner.state()))
        if learner.version:
            self._keep_version()
        self._saved, self.unsaved_since = self._progress(), None
        self.saves += 1

    def revert(self, version: int) -> Weights:
        if version not in (kept := self.versions.numbers()):
            raise InputError(f"version {version} is not kept; the newest are: {kept[-20:]}")
        arrays = read_policy(self.versions.path(version)).weights.arrays
        # So that the rollback can be undone.
        with suppress(OSError):
            self._keep_version()
        return self.learner.adopt(arrays)

    def figures(self) -> dict[str, float]:
        learner = self.learner
        return {
            "learner_updates_total": learner.updates,
            "learner_rows_total": learner.rows,
            "learner_divergences_total": learner.divergences,
            "learner_checkpoints_total": self.saves,
            "learner_loss": learner.loss,
            "learner_replay_rows": learner.replay.size,
            "reward_fault": bool(learner.reward.fault),
            **learner.reward.figures(),
        }
