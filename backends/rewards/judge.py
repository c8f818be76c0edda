"""One problem's judge: tested before it is believed, checked while it is, and asked only what the store lacks.

Everything here runs in the client pool's thread. Other threads only read the attributes.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Coroutine, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from slotwise.backends.rewards.endpoint import Endpoint, OutageError, Reply
from slotwise.backends.rewards.label_store import DROPPED, RETRACTED, SAMPLE, TEST, Asker, LabelStore
from slotwise.backends.rewards.prompt import TOP_SCORE, Prompt
from slotwise.controller.core.messages import Floats
from slotwise.controller.core.plugins import problem_type
from slotwise.controller.core.problem import resolve
from slotwise.controller.logs import log
from slotwise.controller.settings.backends import Backends

T = TypeVar("T")

# A probe gives two pairs of known order: right against starved, and right against wasteful.
TEST_PROBES = 6
# The most calls that one takes.
PROBE_CALLS = 6
# The right outcome must win by this much, so that noise alone seldom does it.
MARGIN = 0.045
# Agreement is measured over this many pairs. A judge that was once refused must pass on as many.
WINDOW_PAIRS = 24
# A trusted judge is refused below this share of llm_min_agreement, so that bad luck doesn't stop a good one.
HYSTERESIS = 0.8
# A check comes after this many calls, or a tenth of all so far, up to the most; and in a service also by the clock.
# Dropped replies bring it nearer.
CHECK_CALLS, MOST_CHECK_CALLS = 50, 500
CHECK_SECONDS = 600
# Enough to catch a judge that has gone bad.
CHECK_RESERVE_CALLS = 20
# After a miss, checking goes on until this many probes in a row are right.
CLEAN_PROBES = 2
# The longest pause before a service tries again, as multiples of llm_timeout_seconds.
OUTAGE_PAUSE, REFUSAL_PAUSE = 0.25, 15
TICK_SECONDS = 0.2


@dataclass(frozen=True)
class Pair:
    agrees: bool
    # What went wrong, if anything did.
    remark: str
    at: float


class Judge:
    def __init__(self, problem: str, settings: Backends, endpoint: Endpoint, store: LabelStore) -> None:
        self.wording = resolve(problem_type(problem).wording)
        self.endpoint = endpoint
        self.store = store
        self.trusted = False
        self.fault = ""
        self.agreement = 0.0
        self.refusals = 0
        # The answers of the last test that were given for the operator's goal.
        self.anchors: list[tuple[Floats, float]] = []
        self._settings = settings
        self._prompt = Prompt(self.wording, settings.llm_prompt, settings.intent)
        self._plain_prompt = Prompt(self.wording)
        self.asker = Asker(problem, settings.judge_name, "", self._prompt.intent, self._prompt.frame)
        self._rng = np.random.default_rng(0)
        self._pairs: deque[Pair] = deque(maxlen=WINDOW_PAIRS)
        self._test_pairs = 2 * TEST_PROBES
        self._calls = self._check_at_calls = 0
        self._checked_at = 0.0

    async def scores(self, outcomes: Floats, reuse_before: float = math.inf) -> list[float | None]:
        """From 0 to 1, or None where there is no label to be had. Labels stored before that time save a call."""
        scores = await _gather(self._score(outcome, reuse_before) for outcome in outcomes)
        if self._settings.lockstep:
            await self.check()
        return [score if self.trusted else None for score in scores]

    async def test(self) -> None:
        with self._suspending_on_outage():
            await self._test()

    async def check(self, *, due_or_not: bool = False) -> None:
        """See whether a trusted judge still agrees."""
        late = not self._settings.lockstep and time.monotonic() - self._checked_at > CHECK_SECONDS
        due = due_or_not or late or self._calls >= self._check_at_calls
        if self.trusted and due and self.endpoint.budget.left() >= CHECK_RESERVE_CALLS:
            with self._suspending_on_outage():
                await self._check()

    async def supervise(self) -> None:
        """A service's loop, which clears a fault once the endpoint has recovered."""
        pause = TICK_SECONDS
        while True:
            refusals = self.refusals
            await (self.check() if self.trusted else self.test())
            longest = REFUSAL_PAUSE if self.refusals > refusals else OUTAGE_PAUSE
            pause = TICK_SECONDS if self.trusted else min(2 * pause, longest * self._settings.llm_timeout_seconds)
            await asyncio.sleep(pause)

    async def _score(self, outcome: Floats, reuse_before: float) -> float | None:
        asker, question = self.asker, self.wording.describe(outcome)
        if not self.trusted:
            return None
        if (score := self.store.find(asker, question, reuse_before)) is not None:
            self.endpoint.figures["llm_store_hits_total"] += 1
            return score
        reply = None
        async with self.endpoint.semaphore:
            if self.trusted and self.endpoint.budget.spare() >= 1:
                with self._suspending_on_outage():
                    reply = await self.endpoint.ask(self._prompt.about(question))
        if reply is None:
            return None
        self._calls += 1
        if reply.score is None:
            self._check_at_calls -= CHECK_CALLS // 5
        if reply.model and reply.model != asker.served_model:
            self._suspend(f"the LLM at {self.endpoint.url} changed from {asker.served_model!r} to {reply.model!r}")
        kind = DROPPED if reply.score is None else SAMPLE if self.trusted else RETRACTED
        self.store.add(asker, kind, question, outcome.astype("<f4").tobytes(), reply.score, reply.reasoning)
        self.endpoint.figures["llm_labels_total"] += kind == SAMPLE
        return reply.score

    async def _ask(self, text: str) -> Reply:
        async with self.endpoint.semaphore:
            return await self.endpoint.ask(text)

    async def _test(self) -> None:
        pairs = self._test_pairs
        least, began = self._settings.llm_min_agreement, time.monotonic()
        self._pairs.clear()
        self.anchors = []
        while len(self._pairs) < pairs:
            await self._probe(first=not self._pairs)
            misses = sum(not pair.agrees for pair in self._pairs)
            # A slow judge that is doing no better than chance isn't worth waiting for.
            hopeless = time.monotonic() - began > self._settings.llm_timeout_seconds / 2 and misses >= 2
            if (pairs - misses) / pairs < least or (hopeless and self.agreement <= 0.5 < least):
                self._refuse("failed its test", least)
                return
        log.info("judge_trusted", {"problem": self.asker.problem, "agreement": self.agreement})
        self._schedule_check()
        self.trusted, self.fault, self._test_pairs = True, "", 2 * TEST_PROBES

    async def _check(self) -> None:
        least = HYSTERESIS * self._settings.llm_min_agreement
        owed = 1
        while owed and self.trusted and self.endpoint.budget.left() >= PROBE_CALLS:
            owed = owed - 1 if await self._probe(first=False) or not least else CLEAN_PROBES
            if self.agreement < least:
                agreed_at = self._pairs[0].at
                for pair in self._pairs:
                    if not pair.agrees:
                        break
                    agreed_at = pair.at
                self.store.retract(self.asker, since=agreed_at)
                self._refuse("has stopped agreeing with outcomes of known order", least)
        self._schedule_check()

    def _schedule_check(self) -> None:
        self._check_at_calls = self._calls + min(max(CHECK_CALLS, self._calls // 10), MOST_CHECK_CALLS)
        self._checked_at = time.monotonic()

    async def _probe(self, first: bool) -> bool:
        """No goal prefers starving, but one may well not mind waste, so that pair is asked with the plain goal."""
        while not self._settings.lockstep and self.endpoint.budget.left() < PROBE_CALLS:
            await asyncio.sleep(TICK_SECONDS)
        right, starved, wasteful, roomy = self.wording.probe(self._rng)
        own, plain = self._prompt, self._plain_prompt
        has_own_goal = own.frame != plain.frame
        asked = [(own, right), (own, starved), (plain, wasteful), *[(plain, right)] * has_own_goal]
        replies = await self._answers(asked, first)
        against_starved = _compare(replies[0], replies[1], "starved")
        if has_own_goal and not against_starved.agrees:
            # For a goal that insists on headroom, just enough may be as bad as too little.
            against_starved = _compare((await self._answers([(own, roomy)], first=False))[0], replies[1], "starved")
        against_wasteful = _compare(replies[3 if has_own_goal else 0], replies[2], "wasteful")
        self._pairs.extend((against_starved, against_wasteful))
        self.agreement = sum(pair.agrees for pair in self._pairs) / len(self._pairs)
        return against_starved.agrees and against_wasteful.agrees

    async def _answers(self, asked: list[tuple[Prompt, Floats]], first: bool) -> list[Reply]:
        """Never from the store: it is the model that answers now that is being tested."""
        questions = [self.wording.describe(outcome) for _, outcome in asked]
        texts = [prompt.about(question) for (prompt, _), question in zip(asked, questions)]
        replies = await _gather(map(self._ask, texts))
        if first:
            # llama.cpp ignores the name that it is asked for, so labels also go by the name that it gives.
            self.asker = replace(self.asker, served_model=max(reply.model for reply in replies))
            await self.endpoint.require_room(texts[0], replies[0].prompt_tokens)
        for (prompt, outcome), question, reply in zip(asked, questions, replies):
            asker = replace(self.asker, intent=prompt.intent, frame=prompt.frame)
            self.store.add(asker, TEST, question, outcome.astype("<f4").tobytes(), reply.score, reply.reasoning)
            if asker == self.asker and reply.score is not None and not self.trusted:
                self.anchors.append((outcome, reply.score))
        return replies

    def _refuse(self, what: str, least: float) -> None:
        misses = [pair for pair in self._pairs if not pair.agrees]
        self._test_pairs = WINDOW_PAIRS
        self.refusals += 1
        self._suspend(
            f"the LLM judge {self._settings.llm_model!r} {what}: it got {len(misses)} of {len(self._pairs)} pairs "
            f"wrong, and must get {least:.0%} right. Last, {misses[-1].remark}. `slotwise labels` shows its reasoning"
        )

    @contextmanager
    def _suspending_on_outage(self) -> Iterator[None]:
        try:
            yield
        except OutageError as error:
            self._suspend(str(error))

    def _suspend(self, fault: str) -> None:
        self.fault, self.trusted = fault, False


def _compare(right: Reply, worse: Reply, name: str) -> Pair:
    if right.score is None or worse.score is None:
        dropped = right if right.score is None else worse
        return Pair(False, f"a reply was dropped ({dropped.reasoning[:120]})", time.time())
    remark = f"it gave a right outcome {right.score * TOP_SCORE:.0f} and a {name} one {worse.score * TOP_SCORE:.0f}"
    return Pair(right.score - worse.score >= MARGIN, remark, time.time())


async def _gather(calls: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Like gather, but the first error ends the other calls."""
    tasks = [asyncio.create_task(call) for call in calls]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
