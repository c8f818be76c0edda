"""What all the LLM rewards of a process share: one thread, endpoint, budget and store, and a judge for each problem."""

import asyncio
import sys
import threading
from collections import Counter
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future
from contextlib import closing
from typing import Any, Generic, TypeVar

from slotwise.backends.rewards.budget import Budget
from slotwise.backends.rewards.endpoint import Endpoint
from slotwise.backends.rewards.judge import Judge
from slotwise.backends.rewards.label_store import LabelStore
from slotwise.backends.rewards.questions import OutcomeReader, Question, Questions, named_in
from slotwise.backends.rewards.taste import Taste
from slotwise.controller.core.messages import Floats
from slotwise.controller.core.plugins import Context, problem_type
from slotwise.controller.core.problem import AnyProblem, resolve
from slotwise.controller.core.samples import Layout
from slotwise.controller.errors import InputError, SlotwiseError
from slotwise.controller.logs import log
from slotwise.controller.settings.backends import Backends
from slotwise.controller.settings.judge import JudgeSettings

T = TypeVar("T")

RECENT_OUTCOMES = 1024


class ClientPool:
    def __init__(self, settings: Backends, calls: int | None) -> None:
        self.endpoint = Endpoint(settings, Budget(calls, hourly=not settings.lockstep))
        self.store = LabelStore(settings.state_dir, settings.llm_store_labels)
        # By problem: its judge, the judge's taste, and the labeller that its cells share.
        self.judges: dict[object, tuple[Judge, Taste, Any]] = {}
        self.open_rewards: Counter[Judge] = Counter()
        self.supervisors: dict[Judge, Future[None]] = {}
        self._lockstep = settings.lockstep
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="llm-judge", daemon=True)
        self._thread.start()

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def start(self, work: Coroutine[Any, Any, None]) -> Future[None]:
        """A simulation waits for the work, and a service never does."""
        future = self.submit(work)
        if self._lockstep:
            future.result()
        else:
            future.add_done_callback(_log_failure)
        return future

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closing.wait())
            runner.run(self.endpoint.close())
        self.store.close()


_pools: dict[object, ClientPool] = {}
_pools_lock = threading.Lock()


class JudgedReward(Generic[T]):
    """What the two LLM rewards have in common. A simulation gets a pool of its own, so that it is repeatable."""

    reads_context = True

    def __init__(
        self, context: Context[AnyProblem], calls: int | None, labeller: Callable[[ClientPool, Judge, Backends], T]
    ) -> None:
        """Raises SlotwiseError if this is a simulation and the judge fails its test."""
        settings, spec = context.backends, context.problem.spec
        self._settings, self._closed = settings, False
        if (wording := resolve(problem_type(spec.problem).wording)) is None:
            raise InputError(f"the problem {spec.problem} has no wording for an LLM judge")
        self._reader = reader = OutcomeReader(context, wording)
        problem = spec.problem + "".join(f" +{name}" for name in reader.declared)
        if "unit" not in context.columns and named_in(settings.intent, reader.units(spec)):
            raise InputError(f"the intent names a {spec.unit}, but this policy's samples don't say whose they are")
        key = labeller, settings.llm_api_key, settings.model_dump_json(include=set(JudgeSettings.model_fields))
        with _pools_lock:
            pools = {} if settings.lockstep else _pools
            self._pool = pool = pools[key] = pools.get(key) or ClientPool(settings, settings.llm_call_budget or calls)
            if problem not in pool.judges:
                judge = Judge(
                    problem, Questions(wording, spec.unit, reader.declared), settings, pool.endpoint, pool.store
                )
                pool.judges[problem] = judge, Taste(judge), labeller(pool, judge, settings)
            self._judge, self._taste, shared = pool.judges[problem]
            self._labeller: T = shared
            self._judge.introduce(reader.units(spec))
            if not settings.lockstep and not pool.open_rewards[self._judge]:
                pool.supervisors[self._judge] = pool.start(self._judge.supervise())
            pool.open_rewards[self._judge] += 1
        if settings.lockstep:
            pool.start(self._judge.test())
            if self._judge.fault:
                self.close()
                raise SlotwiseError(self._judge.fault)

    @property
    def fault(self) -> str:
        return self._judge.fault

    def figures(self) -> Mapping[str, float]:
        """The counters are the whole process's, and the levels are this problem's."""
        return {
            **self._pool.endpoint.figures,
            "llm_store_errors_total": self._pool.store.errors,
            "llm_judge_agreement": self._judge.agreement,
            "llm_judge_trusted": float(self._judge.trusted),
            "reward_model_error": 0,
        }

    def summary(self) -> dict[str, Any]:
        taste = self._taste.summary()
        return {"goal": self._judge.asker.intent, "taste": taste} if taste else {}

    def close(self) -> None:
        """A simulation ends with a check, which may set `fault`. A service keeps its pool, and so its budget."""
        if self._closed:
            return
        self._closed, pool = True, self._pool
        if self._settings.lockstep:
            with closing(pool):
                if not isinstance(sys.exception(), KeyboardInterrupt):
                    pool.start(self._judge.check(due_or_not=True))
            if self._judge.trusted:
                self._taste.report()
            return
        with _pools_lock:
            pool.open_rewards[self._judge] -= 1
            if not pool.open_rewards[self._judge]:
                pool.supervisors[self._judge].cancel()

    def _see(self, rows: Floats, layout: Layout, most: int | None = None) -> list[Question]:
        """The newest outcomes in these rows, unit by unit."""
        outcomes = layout.outcomes(rows, with_context=True).reshape(-1, layout.outcome + layout.context)
        questions = self._reader.questions(outcomes[-most:] if most else outcomes)
        if due := self._taste.see(questions[-RECENT_OUTCOMES:]):
            self._pool.start(self._taste.preview(due))
        return questions


def _log_failure(future: Future[Any]) -> None:
    if not future.cancelled() and (error := future.exception()):
        log.error("llm_reward_failed", exc_info=error)
