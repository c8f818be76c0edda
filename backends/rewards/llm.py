"""The reward `llm`: the judge labels a few well-chosen outcomes, and a model fitted to them scores all of replay."""

from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future

import numpy as np
from threadpoolctl import threadpool_limits

from slotwise.backends.rewards.client_pool import RECENT_OUTCOMES, ClientPool, JudgedReward
from slotwise.backends.rewards.judge import MOST_LABELS, Judge
from slotwise.backends.rewards.questions import Question
from slotwise.backends.rewards.reward_model import RewardModel
from slotwise.controller.core.messages import Arrays, Floats
from slotwise.controller.core.plugins import Context
from slotwise.controller.core.problem import AnyProblem
from slotwise.controller.core.samples import Layout
from slotwise.controller.settings.backends import Backends

DEFAULT_CALLS = 1000
# The first questions are asked once there are this many outcomes to choose from.
FIRST_OUTCOMES, FIRST_QUESTIONS = 64, 24
LEAST_QUESTIONS, MOST_QUESTIONS = 4, 32
# Each is the most disputed of a random few, or many. Only the most disputed of all would be outliers alone.
TOURNAMENT_SIZES = (4, 64)
# reward_model_error is a mean over about this many labels.
ERROR_LABELS = 50
# Labels that are off by this much more than usual are not learned until the judge has been checked.
SURPRISE = 0.15


class RewardModelTrainer:
    """Learns one problem's judge, for all the cells of the process: a score depends on the row alone."""

    def __init__(self, pool: ClientPool, judge: Judge, settings: Backends) -> None:
        # The matrices are small. BLAS threads would only spin on the core that the slot path needs.
        threadpool_limits(1, "blas")
        self.model: RewardModel | None = None
        self.error = 0.0
        # A checkpoint's labels, as rows that end in their score, by the key of the judge that gave them.
        self.restored: dict[str, Floats] = {}
        self._pool, self._judge, self._settings = pool, judge, settings
        self._rng = np.random.default_rng(settings.seed)
        # Questions are chosen among the newest outcomes, so they follow the policy.
        self._recent: deque[Question] = deque(maxlen=RECENT_OUTCOMES)
        self._seen = self._asked = self._errors = 0
        # The model is of the judge that passed this test.
        self._fitted_test = 0
        self._round: Future[None] | None = None

    @property
    def ready(self) -> bool:
        return self._judge.trusted and self._fitted_test == self._judge.tests_passed

    @property
    def key(self) -> str:
        """Labels that nothing vouched for, since any judge was accepted, are kept apart."""
        return self._judge.asker.key + ("" if self._settings.llm_min_agreement else " unchecked")

    def see(self, newest: list[Question], count: int) -> None:
        self._recent += newest
        self._seen += count
        if self._seen < FIRST_OUTCOMES or not self._judge.trusted or (self._round and not self._round.done()):
            return
        share = self._settings.llm_label_share * self._seen
        # A simulation's budget never comes back, so the pace slows as it goes, and some is left for the end.
        if self._settings.lockstep:
            share /= 1 + share / (0.6 * self._pool.endpoint.budget.calls)
        allowed = FIRST_QUESTIONS + int(share)
        count = int(min(allowed - self._asked, MOST_QUESTIONS, self._pool.endpoint.budget.spare()))
        if count >= LEAST_QUESTIONS or not self.ready:
            self._asked = allowed
            self._round = self._pool.start(self._learn(list(self._recent), count))

    async def _learn(self, recent: list[Question], count: int) -> None:
        judge, test = self._judge, self._judge.tests_passed
        if self.restored or self._fitted_test != test:
            # A simulation takes from the store only what it would have asked, so an earlier run doesn't change it.
            stored = [] if self._settings.lockstep else judge.store.newest(judge.asker, MOST_LABELS)
            restored, self.restored = self.restored.get(self.key, ()), {}
            judge.keep([*((row[:-1].tobytes(), float(row[-1])) for row in restored), *stored, *judge.labels.items()])
            self._refit()
        questions = self._choose(recent, count)
        answered = [
            (each.row, score) for each, score in zip(questions, await judge.scores(questions)) if score is not None
        ]
        if answered and self._surprises(answered):
            await judge.check(due_or_not=True)
        if judge.trusted and test == judge.tests_passed:
            self._refit()
            self._fitted_test = test if self.model else 0

    def _choose(self, recent: list[Question], count: int) -> list[Question]:
        rows = np.array([question.row for question in recent])
        disputed = self.model.disagreement(rows) if self.model else np.zeros(len(recent))
        chosen: dict[str, int] = {}
        for turn in range(count):
            entrants = self._rng.integers(len(recent), size=TOURNAMENT_SIZES[turn % len(TOURNAMENT_SIZES)])
            for index in entrants[np.argsort(-disputed[entrants], kind="stable")].tolist():
                if (
                    chosen.setdefault(self._judge.questions.text(recent[index]), index) == index
                    and disputed[index] >= 0
                ):
                    disputed[index] = -1
                    break
        return [recent[index] for index in chosen.values()]

    def _surprises(self, answered: list[tuple[Floats, float]]) -> bool:
        """Measure the error on labels that the model has not seen, the judge's noise included. Is it unusual?"""
        if self.model is None or not self.ready:
            return False
        errors = np.abs(self.model.score(np.array([row for row, _ in answered])) - [score for _, score in answered])
        unusual = errors.mean() > self.error + SURPRISE
        for error in errors.tolist():
            self._errors = min(self._errors + 1, ERROR_LABELS)
            self.error += (error - self.error) / self._errors
        return bool(unusual)

    def _refit(self) -> None:
        if self._judge.labels:
            # In an order that does not depend on which reply came first.
            rows = _table(dict(sorted(self._judge.labels.items())))
            self.model = RewardModel(self._judge.questions.features, rows[:, :-1], rows[:, -1])


class Llm(JudgedReward[RewardModelTrainer]):
    def __init__(self, context: Context[AnyProblem]) -> None:
        super().__init__(context, DEFAULT_CALLS, RewardModelTrainer)
        self._outcome_columns = len(context.problem.outcome_columns)

    @property
    def ready(self) -> bool:
        return self._labeller.ready

    def score(self, outcomes: Floats, /) -> Floats:
        model = self._labeller.model
        if model is None:
            raise RuntimeError("the reward model was used before it was ready")
        return model.score(self._reader.rows(outcomes.reshape(-1, outcomes.shape[-1]))).reshape(outcomes.shape[:-1])

    def label(self, rows: Floats, layout: Layout) -> tuple[Floats, Floats]:
        self._labeller.see(self._see(rows, layout, RECENT_OUTCOMES), len(rows) * layout.units)
        return rows, np.zeros(len(rows), np.float32)

    def figures(self) -> Mapping[str, float]:
        return {**super().figures(), "reward_model_error": self._labeller.error}

    def state(self) -> Arrays:
        """The model follows from its labels, so those that a check has vouched for are all that is kept."""
        labels, tables = self._judge.vouched(), dict(self._labeller.restored)
        if labels and not tables:
            tables[self._labeller.key] = _table(labels)
        return next(({"key": np.frombuffer(key.encode(), np.uint8), "labels": tables[key]} for key in tables), {})

    def restore(self, state: Arrays) -> None:
        """Each cell may bring a copy, so the fullest wins. Another judge's labels go at the first round."""
        if "labels" not in state:
            return
        key, rows = state["key"].tobytes().decode(), state["labels"].astype(np.float32)
        if rows.shape[1:] == (self._outcome_columns + 1,):
            # Format 1: the judge saw no names, so these say nothing of an intent that has one.
            rows = rows[: 0 if self._judge.named else None]
            rows = np.column_stack([self._reader.rows(rows[:, :-1]), rows[:, -1]])
        if rows.ndim != 2 or rows.shape[1] <= self._outcome_columns or not np.isfinite(rows).all():
            raise ValueError("the reward model's labels are not of this problem")
        if len(rows) > len(self._labeller.restored.get(key, ())):
            self._labeller.restored = {**self._labeller.restored, key: rows}


def _table(labels: dict[bytes, float]) -> Floats:
    rows = np.frombuffer(b"".join(labels), np.float32).reshape(len(labels), -1)
    return np.column_stack([rows, np.array(list(labels.values()), np.float32)])
