"""The reward `llm`: the judge labels a few well-chosen outcomes, and a model fitted to them scores all of replay."""

from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from slotwise.backends.rewards.client_pool import ClientPool, JudgedReward
from slotwise.backends.rewards.judge import Judge
from slotwise.backends.rewards.reward_model import RewardModel
from slotwise.controller.core.messages import Arrays, Floats
from slotwise.controller.core.plugins import Context
from slotwise.controller.core.problem import AnyProblem
from slotwise.controller.core.samples import Layout
from slotwise.controller.learner.replay import Replay
from slotwise.controller.settings.backends import Backends

DEFAULT_CALLS = 1000
# The first questions are asked once there are this many outcomes to choose from.
FIRST_OUTCOMES, FIRST_QUESTIONS = 64, 24
LEAST_QUESTIONS, MOST_QUESTIONS = 4, 32
# Questions are chosen among this many of the newest outcomes, so they follow the policy.
RECENT_OUTCOMES = 1024
# Each is the most disputed of a random few, or many. Only the most disputed of all would be outliers alone.
TOURNAMENT_SIZES = (4, 64)
# The judge test gives up to 18 labels, so more than that means some real ones.
LEAST_LABELS, MOST_LABELS = 19, 2000
# reward_model_error is a mean over about this many labels.
ERROR_LABELS = 50
# Labels that are off by this much more than usual are not learned until the judge has been checked.
SURPRISE = 0.15


@dataclass(frozen=True)
class Labels:
    """Rows of an outcome and its score, oldest first. `key` is that of the model and prompt that gave them."""

    key: str
    rows: Floats

    def plus(self, more: list[tuple[Floats, float]]) -> "Labels":
        rows = [*self.rows, *(np.array([*outcome, score], np.float32) for outcome, score in more)]
        distinct = {row[:-1].tobytes(): row for row in rows}
        return Labels(self.key, np.array(list(distinct.values())[-MOST_LABELS:], np.float32))


class RewardModelTrainer:
    """Learns one problem's judge, for all the cells of the process: a score depends on the outcome alone."""

    def __init__(self, pool: ClientPool, judge: Judge, settings: Backends) -> None:
        # The matrices are small. BLAS threads would only spin on the core that the slot path needs.
        threadpool_limits(1, "blas")
        self.labels = Labels("", np.empty((0, 0), np.float32))
        self.model: RewardModel | None = None
        self.error = 0.0
        self._pool, self._judge, self._settings = pool, judge, settings
        self._rng = np.random.default_rng(settings.seed)
        self._recent: Replay | None = None
        self._seen = self._asked = self._errors = self._refusals = 0
        # The judge's anchors when the labels were last brought in line with it. A new test makes new ones.
        self._anchors: object = None
        self._round: Future[None] | None = None

    @property
    def ready(self) -> bool:
        return self._judge.trusted and self._anchors is self._judge.anchors and len(self.labels.rows) >= LEAST_LABELS

    @property
    def vouched(self) -> bool:
        """False from a refusal of the judge until the labels that it may have spoilt are gone."""
        return self._refusals == self._judge.refusals or self._anchors is None

    def see(self, outcomes: Floats) -> None:
        self._recent = self._recent or Replay(RECENT_OUTCOMES, outcomes.shape[1])
        self._recent.add(outcomes, np.zeros(len(outcomes), np.float32))
        self._seen += len(outcomes)
        if self._seen < FIRST_OUTCOMES or not self._judge.trusted or (self._round and not self._round.done()):
            return
        allowed = self._allowed()
        count = min(allowed - self._asked, MOST_QUESTIONS)
        if not self._settings.lockstep:
            count = int(min(count, self._pool.endpoint.budget.spare()))
        if count >= LEAST_QUESTIONS or self._anchors is not self._judge.anchors:
            self._asked = allowed
            queries = self._learn(self._recent.contents()[:, :-1], count)
            if self._settings.lockstep:
                self._pool.submit(queries).result()
            else:
                self._round = self._pool.spawn(queries)

    def resume(self, labels: Labels) -> None:
        """Each cell may bring a copy, so the fullest wins. Another judge's labels go at the first round."""
        usable = self._anchors is None or (labels.key == self.labels.key and not self._judge.refusals)
        if usable and len(labels.rows) > len(self.labels.rows):
            self.labels = labels

    def _allowed(self) -> int:
        share = self._settings.llm_label_share * self._seen
        # A simulation's budget never comes back, so the pace slows as it goes, and some is left for the end.
        if self._settings.lockstep:
            share /= 1 + share / (0.8 * self._pool.endpoint.budget.calls)
        return FIRST_QUESTIONS + int(share)

    async def _learn(self, recent: Floats, count: int) -> None:
        judge = self._judge
        if self._anchors is not judge.anchors:
            self._align()
        questions = self._choose(recent, count)
        scores = await judge.scores(questions)
        answered = [(outcome, score) for outcome, score in zip(questions, scores) if score is not None]
        if answered and self._surprises(answered):
            await judge.check(due_or_not=True)
        if answered and judge.trusted and self._anchors is judge.anchors:
            self.labels = self.labels.plus(answered)
            self._refit()

    def _align(self) -> None:
        """After each test that the judge passes: keep only labels of this model and prompt that still stand."""
        judge = self._judge
        if not judge.trusted:
            return
        if self.labels.key != judge.asker.key or not self.vouched:
            self.labels = Labels(judge.asker.key, np.empty((0, 0), np.float32))
        # A simulation takes from the store only what it would have asked, so an earlier run doesn't change it.
        stored = [] if self._settings.lockstep else judge.store.newest(judge.asker, MOST_LABELS)
        found = [(np.frombuffer(outcome, "<f4"), score) for outcome, score in stored]
        self.labels = self.labels.plus([*found, *judge.anchors])
        self._refit()
        self._anchors, self._refusals = judge.anchors, judge.refusals

    def _choose(self, recent: Floats, count: int) -> Floats:
        wording = self._judge.wording
        disputed = self.model.disagreement(recent) if self.model else np.zeros(len(recent))
        chosen: dict[str, int] = {}
        for turn in range(count):
            entrants = self._rng.integers(len(recent), size=TOURNAMENT_SIZES[turn % len(TOURNAMENT_SIZES)])
            for index in entrants[np.argsort(-disputed[entrants], kind="stable")].tolist():
                if chosen.setdefault(wording.describe(recent[index]), index) == index and disputed[index] >= 0:
                    disputed[index] = -1
                    break
        return recent[list(chosen.values())]

    def _surprises(self, answered: list[tuple[Floats, float]]) -> bool:
        """Measure the error on labels that the model has not seen, the judge's noise included. Is it unusual?"""
        if self.model is None or not self.ready:
            return False
        predictions = self.model.score(np.array([outcome for outcome, _ in answered]))
        errors = np.abs(predictions - [score for _, score in answered])
        unusual = errors.mean() > self.error + SURPRISE
        for error in errors.tolist():
            self._errors = min(self._errors + 1, ERROR_LABELS)
            self.error += (error - self.error) / self._errors
        return bool(unusual)

    def _refit(self) -> None:
        rows = self.labels.rows
        if len(rows):
            self.model = RewardModel(self._judge.wording.features, rows[:, :-1], rows[:, -1])


class Llm(JudgedReward[RewardModelTrainer]):
    def __init__(self, context: Context[AnyProblem]) -> None:
        super().__init__(context, DEFAULT_CALLS, RewardModelTrainer)
        self._columns = len(context.problem.outcome_columns)

    @property
    def ready(self) -> bool:
        return self._labeller.ready

    def score(self, outcomes: Floats, /) -> Floats:
        model = self._labeller.model
        if model is None:
            raise RuntimeError("the reward model was used before it was ready")
        return model.score(outcomes)

    def label(self, rows: Floats, layout: Layout) -> tuple[Floats, Floats]:
        self._labeller.see(layout.outcomes(rows).reshape(-1, self._columns))
        return rows, np.zeros(len(rows), np.float32)

    def figures(self) -> Mapping[str, float]:
        return {**super().figures(), "reward_model_error": self._labeller.error}

    def state(self) -> Arrays:
        """The model follows from its labels, so they are all that is kept."""
        labels = self._labeller.labels
        if not len(labels.rows) or not self._labeller.vouched:
            return {}
        return {"key": np.frombuffer(labels.key.encode(), np.uint8), "labels": labels.rows}

    def restore(self, state: Arrays) -> None:
        if "labels" not in state:
            return
        rows = state["labels"]
        if rows.shape[1:] != (self._columns + 1,) or not np.isfinite(rows).all():
            raise ValueError("the reward model's labels are not of this problem")
        self._labeller.resume(Labels(state["key"].tobytes().decode(), rows.astype(np.float32)))
