"""What all the LLM rewards of a process share: one thread, endpoint, budget and store, and a judge for each problem."""

import asyncio
import threading
from collections import Counter
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from slotwise.backends.rewards.budget import Budget
from slotwise.backends.rewards.endpoint import Endpoint
from slotwise.backends.rewards.judge import Judge
from slotwise.backends.rewards.label_store import LabelStore
from slotwise.controller.core.plugins import Context
from slotwise.controller.core.problem import AnyProblem
from slotwise.controller.errors import SlotwiseError
from slotwise.controller.logs import log
from slotwise.controller.settings.backends import Backends
from slotwise.controller.settings.judge import JudgeSettings

T = TypeVar("T")


class ClientPool:
    def __init__(self, settings: Backends, calls: int | None) -> None:
        self.endpoint = Endpoint(settings, Budget(calls, hourly=not settings.lockstep))
        self.store = LabelStore(settings.state_dir, settings.llm_store_labels)
        # By problem: its judge, and the labeller that its cells share.
        self.judges: dict[object, tuple[Judge, Any]] = {}
        self.open_rewards: Counter[Judge] = Counter()
        self.supervisors: dict[Judge, Future[None]] = {}
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="llm-judge", daemon=True)
        self._thread.start()

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def spawn(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """For work that nobody waits for, whose errors would otherwise be lost."""
        future = self.submit(work)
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

    def __init__(
        self, context: Context[AnyProblem], calls: int | None, labeller: Callable[[ClientPool, Judge, Backends], T]
    ) -> None:
        """Raises SlotwiseError if this is a simulation and the judge fails its test."""
        settings, problem = context.backends, context.problem.spec.problem
        self._settings, self._closed = settings, False
        key = labeller, settings.llm_api_key, settings.model_dump_json(include=set(JudgeSettings.model_fields))
        with _pools_lock:
            pools = {} if settings.lockstep else _pools
            self._pool = pool = pools[key] = pools.get(key) or ClientPool(settings, settings.llm_call_budget or calls)
            if problem not in pool.judges:
                judge = Judge(problem, settings, pool.endpoint, pool.store)
                pool.judges[problem] = judge, labeller(pool, judge, settings)
            self._judge = judge = pool.judges[problem][0]
            self._labeller: T = pool.judges[problem][1]
            if not settings.lockstep and not pool.open_rewards[judge]:
                pool.supervisors[judge] = pool.spawn(judge.supervise())
            pool.open_rewards[judge] += 1
        if settings.lockstep:
            pool.submit(judge.test()).result()
            if judge.fault:
                self.close()
                raise SlotwiseError(judge.fault)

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

    def close(self) -> None:
        """A service's pool stays, or cells that come and go would each bring a new budget."""
        if self._closed:
            return
        self._closed, pool = True, self._pool
        if self._settings.lockstep:
            pool.close()
            return
        with _pools_lock:
            pool.open_rewards[self._judge] -= 1
            if not pool.open_rewards[self._judge]:
                pool.supervisors[self._judge].cancel()


def _log_failure(future: Future[Any]) -> None:
    if not future.cancelled() and (error := future.exception()):
        log.error("llm_reward_failed", exc_info=error)
