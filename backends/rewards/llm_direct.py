"""The reward `llm-direct`: the judge scores every step, as in the paper's Algorithm 1."""

import asyncio
import hashlib
import random
import threading
import time
from collections import deque
from dataclasses import dataclass

import numpy as np

from slotwise.backends.rewards.client_pool import ClientPool, JudgedReward
from slotwise.backends.rewards.judge import Judge
from slotwise.backends.rewards.questions import Question
from slotwise.controller.core.messages import Arrays, Floats
from slotwise.controller.core.plugins import Context
from slotwise.controller.core.problem import AnyProblem
from slotwise.controller.core.samples import Layout
from slotwise.controller.settings.backends import Backends

# In a service, a row that finds this many waiting takes the place of one of them.
MOST_WAITING_ROWS = 1024
DROPPED_SAMPLES = "llm_samples_dropped_total"


@dataclass(frozen=True, slots=True)
class Waiting:
    row: Floats
    questions: list[Question]
    expires_at: float
    # Where the row goes, with its reward.
    labelled: deque[tuple[Floats, float]]


class LabelQueue:
    """A service's rows, from all its cells, until they are labelled. A real judge gets to few of them."""

    def __init__(self, pool: ClientPool, judge: Judge, settings: Backends) -> None:
        self._pool, self._judge = pool, judge
        self._most_workers = settings.llm_concurrency
        self._workers = 0
        self._rows: list[Waiting] = []
        self._lock = threading.Lock()
        self._random = random.Random(settings.seed)

    def add(self, rows: list[Waiting]) -> None:
        with self._lock:
            self._rows += rows
            while len(self._rows) > MOST_WAITING_ROWS:
                self._take()
                self._pool.endpoint.figures[DROPPED_SAMPLES] += 1
            while self._workers < min(self._most_workers, len(self._rows)) and self._judge.trusted:
                self._workers += 1
                self._pool.start(self._work())

    def _take(self) -> Waiting:
        """Any row. The oldest would be about to expire, and the newest would always be the same cell's."""
        rows, index = self._rows, self._random.randrange(len(self._rows))
        rows[index], rows[-1] = rows[-1], rows[index]
        return rows.pop()

    async def _work(self) -> None:
        while True:
            with self._lock:
                if not self._rows or not self._judge.trusted:
                    self._workers -= 1
                    return
                waiting = self._take()
            # A call is left to finish even if its row expires meanwhile: that is how a hang is noticed.
            fresh = time.monotonic() < waiting.expires_at
            reward = _total(await self._judge.scores(waiting.questions)) if fresh else None
            if reward is not None and time.monotonic() < waiting.expires_at:
                waiting.labelled.append((waiting.row, reward))
            else:
                with self._lock:
                    self._pool.endpoint.figures[DROPPED_SAMPLES] += 1
            await asyncio.sleep(0)


class LlmDirect(JudgedReward[LabelQueue]):
    score = None

    def __init__(self, context: Context[AnyProblem]) -> None:
        super().__init__(context, None, LabelQueue)
        self._began_at, self._spent = time.time(), False
        self._labelled: deque[tuple[Floats, float]] = deque()
        asker = self._judge.asker
        self._identity = hashlib.sha256(f"{asker.model}\n{asker.frame}".encode()).digest()

    @property
    def fault(self) -> str:
        if self._spent and not self._judge.fault:
            calls = self._pool.endpoint.budget.calls
            return f"llm-direct needs a call for every step, and has spent llm_call_budget = {calls}"
        return self._judge.fault

    @property
    def ready(self) -> bool:
        return self._judge.trusted

    def label(self, rows: Floats, layout: Layout) -> tuple[Floats, Floats]:
        questions = self._see(rows, layout)
        if self._settings.lockstep:
            # The paper's method is a call for each step, alike or not. Only an earlier run's labels are reused.
            asked = self._judge.scores(questions, reuse_before=self._began_at)
            scores = self._pool.submit(asked).result()
            totals = [_total(scores[start : start + layout.units]) for start in range(0, len(scores), layout.units)]
            labelled = [(row, total) for row, total in zip(rows, totals) if total is not None]
            self._pool.endpoint.figures[DROPPED_SAMPLES] += len(rows) - len(labelled)
            self._spent = len(labelled) < len(rows) and self._pool.endpoint.budget.spare() < 1
        else:
            expires_at = time.monotonic() + self._settings.llm_wait_seconds
            # Copies, or each waiting row would keep its whole batch in memory.
            copies = [question._replace(row=question.row.copy()) for question in questions]
            by_row = [copies[start : start + layout.units] for start in range(0, len(copies), layout.units)]
            self._labeller.add([Waiting(row.copy(), its, expires_at, self._labelled) for row, its in zip(rows, by_row)])
            labelled = [self._labelled.popleft() for _ in range(len(self._labelled))]
        return (
            np.array([row for row, _ in labelled], np.float32).reshape(-1, layout.width),
            np.array([reward for _, reward in labelled], np.float32),
        )

    def state(self) -> Arrays:
        return {"identity": np.frombuffer(self._identity, np.uint8)}

    def restore(self, state: Arrays) -> None:
        if "identity" not in state or state["identity"].tobytes() != self._identity:
            raise ValueError("its replay holds the scores of another reward, model, prompt or intent")


def _total(scores: list[float | None]) -> float | None:
    """A row's reward, if every one of its units has a score."""
    known = [score for score in scores if score is not None]
    return sum(known) if len(known) == len(scores) else None
