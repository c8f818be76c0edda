"""One problem's judge: tested before it is believed, checked while it is, and asked only what the store lacks.

Everything here runs in the client pool's thread. Other threads only read, and call `introduce`.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Coroutine, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from slotwise.backends.rewards.endpoint import Endpoint, OutageError, Reply
from slotwise.backends.rewards.label_store import DROPPED, RETRACTED, SAMPLE, TEST, Asker, Label, LabelStore
from slotwise.backends.rewards.prompt import TOP_SCORE, Prompt
from slotwise.backends.rewards.questions import DAY, HOUR, NIGHT, Question, Questions, Unit, named_in
from slotwise.controller.logs import log
from slotwise.controller.settings.backends import Backends

T = TypeVar("T")

# A probe gives two pairs of known order: right against starved, and right against wasteful.
TEST_PROBES = 6
# The most calls that one takes.
PROBE_CALLS = 5
# The least and greatest multiples of the need in a probe's outcomes.
RIGHT, STARVED, WASTEFUL, ROOMY = (1, 1), (0.2, 0.4), (5, 8), (1.5, 2)
# The right outcome must win by this much, so that noise alone seldom does it.
MARGIN = 0.045
# Agreement is measured over this many pairs. A judge that was once refused must pass on as many.
WINDOW_PAIRS = 24
# A trusted judge is refused below this share of llm_min_agreement, so that bad luck doesn't stop a good one.
HYSTERESIS = 0.8
# A check comes after this many calls, or a tenth of all so far, up to the most; and in a service also by the clock.
# Dropped replies bring it nearer.
CHECK_CALLS, MOST_CHECK_CALLS = 100, 500
CHECK_SECONDS = 600
# A check vouches once its right pairs, less twice its wrong ones, come to this: Wald's test of 80% right against 50%.
VOUCHING_PAIRS = 6
# Whether a name or the time matters to the judge is sought at these multiples, and confirmed by so many more pairs.
CONTRASTS, CONFIRMATIONS = (0.7, 1, 1.3, 3), 6
MOST_LABELS = 2000
# The longest pause before a service tries again, as multiples of llm_timeout_seconds.
OUTAGE_PAUSE, REFUSAL_PAUSE = 0.25, 15
TICK_SECONDS = 0.2


class Pair(NamedTuple):
    agrees: bool
    # What went wrong, if anything did.
    remark: str


class Judge:
    def __init__(
        self, problem: str, questions: Questions, settings: Backends, endpoint: Endpoint, store: LabelStore
    ) -> None:
        self.questions = questions
        self.endpoint = endpoint
        self.store = store
        self.trusted = False
        self.fault = ""
        self.agreement = 0.0
        self.tests_passed = 0
        # The times of day that it tells apart.
        self.hours: tuple[float, ...] = (DAY,)
        # The newest scores for the operator's goal, by the bytes of their row, and those that await a check.
        self.labels: dict[bytes, float] = {}
        self._unvouched: list[tuple[bytes, list[tuple[int, float]]]] = []
        # Labels whose check was neither passed nor failed. They are used, but by this process alone.
        self._doubtful: set[bytes] = set()
        self._test_labels: list[tuple[bytes, float]] = []
        self._settings = settings
        self._prompt = Prompt(questions.wording, settings.llm_prompt, settings.intent)
        self._plain_prompt = Prompt(questions.wording)
        self.has_own_goal = self._prompt.frame != self._plain_prompt.frame
        self.asker = Asker(problem, settings.judge_name, "", self._prompt.intent, self._prompt.frame)
        # The units that the intent names, and the two that made-up outcomes are said to be of.
        self.named: Sequence[Unit] = ()
        self._subjects: deque[Unit] = deque()
        self._unnamed = ""
        self._rng = np.random.default_rng(0)
        self._pairs: deque[Pair] = deque(maxlen=WINDOW_PAIRS)
        self._test_pairs = 2 * TEST_PROBES
        self._calls = self._check_at_calls = self._refusals = 0
        self._checked_at = 0.0
        self._checking = asyncio.Lock()
        self._tested_names: Sequence[Unit] = ()

    def introduce(self, units: Sequence[Unit]) -> None:
        """The first cell lends its units' names to the test. So does the first with a unit that the intent names."""
        named = named_in(self._settings.intent, units)
        if not self._subjects or (named and not self.named):
            first = (named or units)[0]
            others = [unit for unit in units if unit not in named] or [first._replace(name="another")]
            self._subjects, self.named = deque([first, others[-1]]), named
            self._unnamed = others[-1].name

    async def scores(self, questions: Iterable[Question], reuse_before: float = math.inf) -> list[float | None]:
        """From 0 to 1, or None where there is no label to be had. Labels stored before that time save a call."""
        scores = await _gather(self._score(question, reuse_before) for question in questions)
        if self._settings.lockstep:
            await self.check()
        return [score if self.trusted else None for score in scores]

    async def test(self) -> None:
        with self._suspending_on_outage():
            self._suspend(self.fault)
            await self._test()

    async def check(self, *, due_or_not: bool = False) -> None:
        """See whether a trusted judge still agrees, and so settle the labels that it has given since the last check."""
        async with self._checking:
            late = not self._settings.lockstep and time.monotonic() - self._checked_at > CHECK_SECONDS
            if self.trusted and (self._calls >= self._check_at_calls or (self._unvouched and (due_or_not or late))):
                with self._suspending_on_outage():
                    await self._check()

    async def supervise(self) -> None:
        """A service's loop, which clears a fault once the endpoint has recovered."""
        pause = TICK_SECONDS
        while True:
            refusals = self._refusals
            await (self.check() if self.trusted and self._tested_names is self.named else self.test())
            longest = REFUSAL_PAUSE if self._refusals > refusals else OUTAGE_PAUSE
            pause = TICK_SECONDS if self.trusted else min(2 * pause, longest * self._settings.llm_timeout_seconds)
            await asyncio.sleep(pause)

    def keep(self, labels: Iterable[tuple[bytes, float]]) -> None:
        self.labels.update(labels)
        while len(self.labels) > MOST_LABELS:
            del self.labels[next(iter(self.labels))]

    def vouched(self) -> dict[bytes, float]:
        # The other thread may add or settle labels meanwhile.
        before, labels = list(self._unvouched), dict(self.labels)
        left_out = {row for row, _ in before + self._unvouched} | self._doubtful
        return {row: score for row, score in labels.items() if row not in left_out}

    async def _score(self, question: Question, reuse_before: float) -> float | None:
        asker, text, row = self.asker, self.questions.text(question), question.row.tobytes()
        if not self.trusted:
            return None
        if (score := self.store.find(asker, text, reuse_before)) is not None:
            self.endpoint.figures["llm_store_hits_total"] += 1
            self.keep([(row, score)])
            return score
        reply, tests_passed = None, self.tests_passed
        async with self.endpoint.semaphore:
            if self.trusted and self.endpoint.budget.spare() >= 1:
                with self._suspending_on_outage():
                    reply = await self.endpoint.ask(self._prompt.about(text))
        if reply is None:
            return None
        self._calls += 1
        if reply.model and reply.model != asker.served_model:
            self._suspend(f"the LLM at {self.endpoint.url} changed from {asker.served_model!r} to {reply.model!r}")
        kind = (
            DROPPED
            if reply.score is None
            else SAMPLE
            if self.trusted and tests_passed == self.tests_passed
            else RETRACTED
        )
        receipt = self.store.add(asker, kind, _label(question, text, reply))
        if reply.score is None:
            self._check_at_calls -= CHECK_CALLS // 5
        elif kind == SAMPLE:
            self.endpoint.figures["llm_labels_total"] += 1
            self._unvouched.append((row, receipt))
            self.keep([(row, reply.score)])
        return reply.score if kind == SAMPLE else None

    async def _test(self) -> None:
        pairs, named = self._test_pairs, self.named
        least, began = self._settings.llm_min_agreement, time.monotonic()
        self._pairs.clear()
        self._test_labels.clear()
        while len(self._pairs) < pairs:
            await self._probe()
            misses = sum(not pair.agrees for pair in self._pairs)
            # A slow judge that is doing no better than chance isn't worth waiting for.
            hopeless = time.monotonic() - began > self._settings.llm_timeout_seconds / 2 and misses >= 2
            if (pairs - misses) / pairs < least or (hopeless and self.agreement <= 0.5 < least):
                self._refuse_for_pairs("failed its test", least)
                return
        if self.has_own_goal and not await self._test_context(named) and least:
            self._refuse(
                f"can't tell named {self.questions.unit}s apart: the intent names {named[0].name!r}, but the "
                f"same outcomes score alike when they are {self._unnamed!r}'s. If they should, leave the name out"
            )
            return
        log.info("judge_trusted", {"problem": self.asker.problem, "agreement": self.agreement})
        self.keep(self._test_labels)
        self._schedule_check()
        self.tests_passed += 1
        self.trusted, self.fault, self._test_pairs, self._tested_names = True, "", 2 * TEST_PROBES, named

    async def _test_context(self, named: Sequence[Unit]) -> bool:
        """Find out whether night differs from day. False if there are named units, and none differs from the rest."""
        for unit in named[:3] or [self._subjects[0]]:
            example = self.questions.example(unit, self._rng)
            by_day = [self.questions.serve(example, multiple) for multiple in CONTRASTS]
            by_night = [question.recast(hour=NIGHT) for question in by_day]
            day_scores, night_scores = await self._test_scores(by_day), await self._test_scores(by_night)
            self.hours = (DAY, NIGHT) if await self._differ(by_day, by_night, day_scores - night_scores) else (DAY,)
            if not named:
                return True
            for asked, scores in [(by_day, day_scores), (by_night, night_scores)]:
                renamed = [question.recast(example.unit._replace(name=self._unnamed)) for question in asked]
                if await self._differ(asked, renamed, scores - await self._test_scores(renamed)):
                    return True
        return False

    async def _differ(self, ones: list[Question], others: list[Question], gaps: Any) -> bool:
        """Ask about the pair with the widest gap again, a minute later each time. Does the gap stand out from noise?"""
        gaps = np.nan_to_num(gaps)
        widest = np.abs(gaps).argmax()
        again: list[float] = []
        while np.mean(again if len(again) > 1 else abs(gaps[widest])) >= MARGIN:
            if len(again) == CONFIRMATIONS:
                return bool(np.mean(again) >= 3 * np.std(again, ddof=1) / math.sqrt(CONFIRMATIONS))
            later = [
                each[widest].recast(hour=each[widest].row[HOUR] + (len(again) + 1) / 60) for each in (ones, others)
            ]
            one, other = await self._test_scores(later)
            again.append(np.nan_to_num(one - other) * np.sign(gaps[widest]))
        return False

    async def _test_scores(self, questions: list[Question]) -> Any:
        """NaN where the reply was dropped."""
        return np.array([reply.score for reply in await self._answers([(self._prompt, q) for q in questions])], float)

    async def _check(self) -> None:
        least, lockstep = HYSTERESIS * self._settings.llm_min_agreement, self._settings.lockstep
        due, tests_passed, right, wrong = len(self._unvouched), self.tests_passed, 0, 0
        while right - 2 * wrong < VOUCHING_PAIRS and right + wrong < WINDOW_PAIRS and (least or not wrong):
            if lockstep and self.endpoint.budget.left() < PROBE_CALLS:
                break
            agreed = await self._probe()
            right, wrong = right + agreed, wrong + 2 - agreed
            if not self.trusted or tests_passed != self.tests_passed:
                return
            if self.agreement < least:
                break
        self._schedule_check()
        if self.agreement < least or right < least * (right + wrong):
            self._refuse_for_pairs("has stopped agreeing with outcomes of known order", least)
            return
        if right - 2 * wrong >= VOUCHING_PAIRS:
            self.store.settle([each for _, receipt in self._unvouched[:due] for each in receipt], vouched=True)
        elif least:
            self._doubtful = (self._doubtful | {row for row, _ in self._unvouched[:due]}) & self.labels.keys()
        del self._unvouched[:due]

    def _schedule_check(self) -> None:
        self._check_at_calls = self._calls + min(max(CHECK_CALLS, self._calls // 10), MOST_CHECK_CALLS)
        self._checked_at = time.monotonic()

    async def _probe(self) -> int:
        """How many of two pairs it gets right. A goal may well not mind waste, so that pair has the plain goal."""
        example, count = self.questions.example(self._subjects[0], self._rng), len(self.questions.wording.RESOURCES)
        right, starved, wasteful, roomy = (
            self.questions.serve(example, self._rng.uniform(low, high, count))
            for low, high in (RIGHT, STARVED, WASTEFUL, ROOMY)
        )
        own, plain = self._prompt, self._plain_prompt
        replies = await self._answers(
            [(own, right), (own, starved), (plain, wasteful), *[(plain, right)] * self.has_own_goal]
        )
        against_starved = _compare(replies[0], replies[1], "starved")
        if self.has_own_goal and not against_starved.agrees:
            # For a goal that insists on headroom, just enough may be as bad as too little.
            against_starved = _compare((await self._answers([(own, roomy)]))[0], replies[1], "starved")
        if not against_starved.agrees:
            # The goal may be that this unit doesn't matter.
            self._subjects.rotate()
        against_wasteful = _compare(replies[3 if self.has_own_goal else 0], replies[2], "wasteful")
        self._pairs.extend((against_starved, against_wasteful))
        self.agreement = sum(pair.agrees for pair in self._pairs) / len(self._pairs)
        return against_starved.agrees + against_wasteful.agrees

    async def _answers(self, asked: list[tuple[Prompt, Question]]) -> list[Reply]:
        """Never from the store: it is the model that answers now that is being tested."""
        while not self._settings.lockstep and self.endpoint.budget.left() < PROBE_CALLS + len(asked):
            await asyncio.sleep(TICK_SECONDS)
        texts = [self.questions.text(question) for _, question in asked]
        prompts = [prompt.about(text) for (prompt, _), text in zip(asked, texts)]
        replies = await _gather(map(self._ask, prompts))
        # llama.cpp ignores the name that it is asked for, so labels also go by the name that it gives.
        if not self._pairs:
            if (served := max(reply.model for reply in replies)) != self.asker.served_model:
                self.asker, self.labels = replace(self.asker, served_model=served), {}
            await self.endpoint.require_room(prompts[0], replies[0].prompt_tokens)
        for (prompt, question), text, reply in zip(asked, texts, replies):
            asker = replace(self.asker, intent=prompt.intent, frame=prompt.frame)
            self.store.add(asker, TEST, _label(question, text, reply))
            if asker == self.asker and reply.score is not None and not self.trusted:
                self._test_labels.append((question.row.tobytes(), reply.score))
        return replies

    async def _ask(self, prompt: str) -> Reply:
        async with self.endpoint.semaphore:
            return await self.endpoint.ask(prompt)

    def _refuse_for_pairs(self, what: str, least: float) -> None:
        misses = [pair for pair in self._pairs if not pair.agrees]
        self._test_pairs = WINDOW_PAIRS
        self._refuse(
            f"{what}: it got {len(misses)} of {len(self._pairs)} pairs wrong, and must get {least:.0%} right. "
            f"Last, {misses[-1].remark}"
        )

    def _refuse(self, why: str) -> None:
        self._refusals += 1
        self._suspend(f"the LLM judge {self._settings.llm_model!r} {why}. `slotwise labels` shows its reasoning")

    @contextmanager
    def _suspending_on_outage(self) -> Iterator[None]:
        try:
            yield
        except OutageError as error:
            self._suspend(str(error))

    def _suspend(self, fault: str) -> None:
        """Whatever answers after this may be another model, which can't vouch for this one's labels."""
        self.fault, self.trusted = fault, False
        if self._unvouched:
            self.store.settle([each for _, receipt in self._unvouched for each in receipt], vouched=False)
        for row, _ in self._unvouched:
            self.labels.pop(row, None)
        self._unvouched = []


def _label(question: Question, text: str, reply: Reply) -> Label:
    unit, row, slot = question
    return Label(text, row.tobytes(), reply.score, reply.reasoning, unit.cell, unit.name, slot)


def _compare(right: Reply, worse: Reply, name: str) -> Pair:
    if right.score is None or worse.score is None:
        dropped = right if right.score is None else worse
        return Pair(False, f"a reply was dropped ({dropped.reasoning[:120]})")
    remark = f"it gave a right outcome {right.score * TOP_SCORE:.0f} and a {name} one {worse.score * TOP_SCORE:.0f}"
    return Pair(right.score - worse.score >= MARGIN, remark)


async def _gather(calls: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Like gather, but the first error ends the other calls."""
    tasks = [asyncio.create_task(call) for call in calls]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
