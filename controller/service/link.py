"""The link to the learner: paid samples go up and weights come down, between slots."""

import asyncio
import time
from contextlib import nullcontext, suppress
from typing import Any

import grpc
from safetensors import SafetensorError
from safetensors.numpy import load, save

from slotwise.controller.core.cell import Mode
from slotwise.controller.core.experience import OUTBOX_SAMPLES
from slotwise.controller.core.messages import Weights
from slotwise.controller.errors import InputError, SlotwiseError
from slotwise.controller.learner.process import child_learner
from slotwise.controller.logs import log
from slotwise.controller.service.cells import Cells
from slotwise.controller.service.served import ServedCell, SharedPolicy
from slotwise.controller.settings.network import ClientSettings
from slotwise.controller.settings.service import ServiceSettings
from slotwise.controller.transport.channel import RefusedError, credentials, open_channel, refusal
from slotwise.proto.v1 import learner_pb2 as pb
from slotwise.proto.v1.learner_pb2_grpc import LearnerServiceStub

FIRST_PAUSE_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 30.0
# Cells send their samples and take newer weights together, once in exchange_seconds. That is seldom, because a
# learner that shares the slot path's cores may hold one for a millisecond each time that it wakes. A quiet cell waits
# for more reports, so that the link's cost follows the number of decisions, not of cells. A busy one goes early,
# before its paid samples can overflow.
EXCHANGE_REPORTS = 50
LONGEST_WAIT_SECONDS = 5.0
EARLY_REPORTS = OUTBOX_SAMPLES // 2
# How often the link looks for a busy cell, and how long it lets the learner go unasked.
POLL_SECONDS = 0.1
HEARTBEAT_SECONDS = 2.0
REJOIN_SECONDS = 5.0
FEEDS_A_CALL = 32
SAMPLE_BYTES_A_CALL = 4_000_000
# The event loop gets to the reports that wait after this much of the link's work.
WORK_SECONDS = 100e-6


class LearnerLink:
    def __init__(self, settings: ServiceSettings, cells: Cells, folder_lock: int) -> None:
        self.up = False
        self.fault = ""
        self.storage_fault = ""
        self.failures = 0
        self.lost_sample_bytes = 0
        self._settings = settings
        self._cells = cells
        self._folder_lock = folder_lock
        self._remote = settings.remote_learner() if settings.learner else None
        self._session: tuple[Any, ClientSettings] | None = None
        self._stopping = asyncio.Event()
        self._worked_since = self._answered_at = self._usual_at = 0.0

    async def run(self) -> None:
        """Keeps a learner at hand, until `stop`. Where no policy learns, none is started."""
        pause = FIRST_PAUSE_SECONDS
        while not self._stopping.is_set():
            if not (self._cells.learns or self._cells.policies):
                await self._sleep(1)
                continue
            began = time.monotonic()
            try:
                await self._keep_session()
            except Exception as error:  # Whatever becomes of learning, decisions go on.
                if time.monotonic() - began > 2 * LONGEST_PAUSE_SECONDS:
                    pause = FIRST_PAUSE_SECONDS
                self.fault = str(error) or repr(error)
                self.failures += 1
                unforeseen = not isinstance(error, SlotwiseError | OSError)
                log.error("learner_lost", {"reason": error, "retry_seconds": pause}, exc_info=unforeseen)
                await self._sleep(pause)
                pause = min(2 * pause, LONGEST_PAUSE_SECONDS)

    async def stop(self, running: "asyncio.Task[None]") -> None:
        """Hands over the last samples, and lets the service's own learner save."""
        self._stopping.set()
        if not self._session:
            running.cancel()
        await asyncio.wait([running])

    async def ask(self, method: str, request: Any) -> Any:
        """One call to the learner. Raises RefusedError."""
        if self._session is None:
            raise RefusedError(grpc.StatusCode.UNAVAILABLE, f"the learner is away: {self.fault or 'it is starting'}")
        stub, reach = self._session
        try:
            timeout = self._settings.learner_timeout_seconds
            return await getattr(stub, method)(request, metadata=credentials(reach), timeout=timeout)
        except grpc.aio.AioRpcError as error:
            refused = refusal(error, reach)
            code = refused.code if refused.code is grpc.StatusCode.INVALID_ARGUMENT else grpc.StatusCode.UNAVAILABLE
            raise RefusedError(code, f"learner: {refused}") from None

    async def _keep_session(self) -> None:
        learner = nullcontext(self._remote) if self._remote else child_learner(self._settings, self._folder_lock)
        try:
            async with learner as reach, open_channel(reach, grpc.aio) as channel:
                self._session = LearnerServiceStub(channel), reach
                while not self._stopping.is_set():
                    await self._exchange_all(everything=False)
                    await self._sleep(min(self._settings.exchange_seconds, POLL_SECONDS))
                await self._exchange_all(everything=True)
        finally:
            self.up, self._session = False, None
            for policy in list(self._cells.policies.values()):
                policy.joined, policy.failed_at = False, 0.0
                self._cells.drop_if_unused(policy)

    async def _exchange_all(self, everything: bool) -> None:
        request, fed, size = pb.ExchangeRequest(), [], 0
        self._worked_since = time.perf_counter()
        if usual := time.monotonic() - self._usual_at >= self._settings.exchange_seconds:
            self._usual_at = time.monotonic()
        for policy in list(self._cells.policies.values()):
            if feed := await self._feed(policy, usual, everything):
                request.feeds.append(feed)
                fed.append(policy)
                size += feed.ByteSize()
            if len(fed) == FEEDS_A_CALL or size > SAMPLE_BYTES_A_CALL:
                await self._exchange(request, fed)
                request, fed, size = pb.ExchangeRequest(), [], 0
            await self._yield_loop()
        # With nothing to say, it still asks now and then, to notice a learner that has died or hung.
        if fed or not self.up or time.monotonic() - self._answered_at > HEARTBEAT_SECONDS:
            await self._exchange(request, fed)

    async def _feed(self, policy: SharedPolicy, usual: bool, everything: bool) -> pb.PolicyFeed | None:
        now = time.monotonic()
        if not policy.joined:
            self._cells.drop_if_unused(policy)
            return self._join(policy) if policy.members and now - policy.failed_at >= REJOIN_SECONDS else None
        policy.take_turns(now)
        parts, policy.leftover = [policy.leftover], b""
        due, size, described = False, 0, []
        for served in policy.members[:]:
            if (everything or _is_due(served, now, usual)) and size < 4 * SAMPLE_BYTES_A_CALL:
                served.exchanged_at, served.reports_at_exchange, due = now, served.reports, True
                parts.append(served.cell.experience.collect())
                size += len(parts[-1])
                if parts[-1] and not served.introduced and self._settings.reward != "formula":
                    served.introduced = True
                    described.append(served.message)
                    size += len(served.description)
                served.wants_weights = True
                await self._yield_loop()
        self._cells.drop_if_unused(policy)
        if not (due or parts[0]):
            return None
        wants = any(served.cell.mode is not Mode.FROZEN for served in policy.members)
        return pb.PolicyFeed(
            policy_id=policy.policy_id,
            samples=b"".join(parts),
            version=policy.version,
            wants_weights=wants,
            cells=described,
        )

    def _join(self, policy: SharedPolicy) -> pb.PolicyFeed:
        newest = max(policy.members, key=lambda served: served.cell.policy_version)
        cell = newest.cell
        assert cell.learning
        join = pb.Join(
            cell=newest.message,
            policy=cell.policy_name,
            seed=self._settings.seed,
            reward=self._settings.reward,
            row_width=cell.learning.layout.width,
            weights=save(newest.weights.arrays) if newest.weights else b"",
        )
        policy.weights, policy.version = newest.weights, cell.policy_version
        for served in policy.members:
            served.wants_weights, served.introduced = True, False
        return pb.PolicyFeed(policy_id=policy.policy_id, join=join, version=policy.version, wants_weights=True)

    async def _exchange(self, request: pb.ExchangeRequest, fed: list[SharedPolicy]) -> None:
        try:
            response: pb.ExchangeResponse = await self.ask("Exchange", request)
        except RefusedError:
            self.lost_sample_bytes += sum(len(feed.samples) for feed in request.feeds)
            raise
        if not self.up:
            log.info("learner_ready")
        self.up, self.fault, self.storage_fault = True, "", response.storage_fault
        self._answered_at = time.monotonic()
        self._worked_since = time.perf_counter()
        for policy, feed, news in zip(fed, request.feeds, response.news):
            if news.fault and news.fault != policy.fault:
                log.error("training_stopped", {"group": policy.group, "reason": news.fault})
            policy.joined, policy.fault = news.joined, news.fault
            # A policy that failed waits a while to join again. One that the learner has merely forgotten does not.
            policy.failed_at = time.monotonic() if news.fault else 0.0
            if not news.joined:
                self.lost_sample_bytes += len(feed.samples)
                continue
            policy.figures = dict(news.figures)
            policy.first_figures = policy.first_figures or policy.figures
            if news.weights and news.version > policy.version:
                policy.version, policy.weights = news.version, read_weights(news.version, news.weights)
            for served in policy.members[:]:
                if served.wants_weights and served.cell.mode is not Mode.FROZEN:
                    self._load(policy, served)
                    await self._yield_loop()
                served.wants_weights = False

    def _load(self, policy: SharedPolicy, served: ServedCell) -> None:
        if policy.weights and policy.weights is not served.weights:
            try:
                served.load(policy.weights)
            except InputError as error:
                served.refused_weights += 1
                policy.weights = None
                log.error("weights_refused", {"cell": served.cell_id, "reason": error})

    async def _yield_loop(self) -> None:
        if time.perf_counter() - self._worked_since > WORK_SECONDS:
            await asyncio.sleep(0)
            self._worked_since = time.perf_counter()

    async def _sleep(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._stopping.wait()


def read_weights(version: int, encoded: bytes) -> Weights:
    try:
        return Weights(version, load(encoded))
    except SafetensorError as error:
        raise SlotwiseError(f"the learner's weights can't be read: {error}") from None


def _is_due(served: ServedCell, now: float, usual: bool) -> bool:
    reports = served.reports - served.reports_at_exchange
    waited = now - served.exchanged_at >= LONGEST_WAIT_SECONDS
    return reports >= EARLY_REPORTS or (usual and (reports >= EXCHANGE_REPORTS or waited))
