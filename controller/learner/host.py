"""A learner for many policies, behind gRPC. Training and calls take turns on one event loop, so nothing is locked."""

import asyncio
import os
import time
from collections.abc import Callable

import grpc
from safetensors.numpy import save

from slotwise.controller.errors import SlotwiseError
from slotwise.controller.learner.hosted import HostedPolicy
from slotwise.controller.logs import log
from slotwise.controller.settings.service import LearningSettings
from slotwise.controller.storage.archive_folder import folder_name
from slotwise.controller.transport.access import Caller
from slotwise.controller.transport.channel import RefusedError
from slotwise.controller.transport.wire import read_spec
from slotwise.proto.v1 import learner_pb2 as pb
from slotwise.proto.v1.admin_pb2 import KeptVersion

# A controller mentions each of its policies every few seconds. One that it has not for this long is unloaded.
EXPIRY_SECONDS = 120.0
# Training yields to calls after this long.
TRAINING_SECONDS = 0.02
IDLE_SECONDS = 0.05
# Whatever its priority, Linux may leave a running task the core until the next tick, which is several slots away.
HOLD_SECONDS = 200e-6
WEIGHT_BYTES_A_REPLY = 8_000_000


class Host:
    def __init__(self, settings: LearningSettings, beat: Callable[[], None]) -> None:
        """`beat` is called whenever a piece of work is done, to show that nothing hangs."""
        self.policies: dict[str, HostedPolicy] = {}
        self.storage_fault = ""
        self._settings = settings
        self._beat = beat
        # The service lowers the priority of a learner that shares its cores.
        self._shares_cores, self._gave_way_at = os.nice(0) > 0, 0.0

    def faults(self) -> dict[str, str]:
        rewards = (policy.learner.reward.fault for policy in list(self.policies.values()))
        faults = {"reward": next(filter(None, rewards), ""), "storage": self.storage_fault}
        return {part: fault for part, fault in faults.items() if fault}

    async def Exchange(self, request: pb.ExchangeRequest, caller: Caller) -> pb.ExchangeResponse:
        response = pb.ExchangeResponse(storage_fault=self.storage_fault)
        room = WEIGHT_BYTES_A_REPLY
        for feed in request.feeds:
            news, key = response.news.add(), self._key(caller, feed.policy_id)
            try:
                if policy := self.policies.get(key) or self._join(key, feed):
                    self._feed(policy, feed, news, room > 0)
                    room -= len(news.weights)
            except Exception as error:  # Anyone can install a trainer or a reward, and the other policies go on.
                self._fail(key, error)
                news.joined, news.fault = False, str(error) if isinstance(error, SlotwiseError) else repr(error)
            self._beat()
        return response

    async def ListKept(self, request: pb.ListKeptRequest, caller: Caller) -> pb.ListKeptResponse:
        versions = self._find(caller, request.policy_id).versions
        kept = [KeptVersion(version=n, saved_at_seconds=versions.path(n).stat().st_mtime) for n in versions.numbers()]
        return pb.ListKeptResponse(versions=kept)

    async def Revert(self, request: pb.RevertRequest, caller: Caller) -> pb.RevertResponse:
        policy = self._find(caller, request.policy_id)
        weights = policy.revert(request.version)
        self._save(policy)
        return pb.RevertResponse(version=weights.version, weights=save(weights.arrays))

    async def train(self) -> None:
        """Gives each policy a round in turn, for ever."""
        while True:
            trained, began = False, time.monotonic()
            for key in list(self.policies):
                try:
                    trained |= key in self.policies and self._train_one(key)
                except Exception as error:  # As in Exchange.
                    self._fail(key, error)
                self._beat()
                if time.monotonic() - began > TRAINING_SECONDS:
                    await asyncio.sleep(0.001)
                    began = time.monotonic()
            self._beat()
            await asyncio.sleep(0.001 if trained else IDLE_SECONDS * (1 + len(self.policies) / 100))

    def close(self) -> None:
        for policy in self.policies.values():
            if policy.unsaved_since is not None:
                self._save(policy)
            self._beat()
        for policy in self.policies.values():
            policy.learner.reward.close()

    def _key(self, caller: Caller, policy_id: str) -> str:
        return folder_name(caller.name, policy_id, self._settings.reward)

    def _find(self, caller: Caller, policy_id: str) -> HostedPolicy:
        if policy := self.policies.get(self._key(caller, policy_id)):
            return policy
        raise RefusedError(grpc.StatusCode.NOT_FOUND, "the learner does not have this policy yet")

    def _join(self, key: str, feed: pb.PolicyFeed) -> HostedPolicy | None:
        if not feed.HasField("join"):
            return None
        if (reward := self._settings.reward) != feed.join.reward:
            raise SlotwiseError(f"the learner's reward is {reward}; give the controller the same --reward")
        if len(self.policies) >= self._settings.max_policies:
            raise SlotwiseError(f"the learner has {len(self.policies)} policies, its max_policies")
        folder = self._settings.state_dir / "policies" / key
        self.policies[key] = HostedPolicy(feed.join, feed.version, folder, self._settings)
        return self.policies[key]

    def _feed(self, policy: HostedPolicy, feed: pb.PolicyFeed, news: pb.PolicyNews, has_room: bool) -> None:
        learner = policy.learner
        policy.fed_at = time.monotonic()
        policy.number_above(feed.version)
        # By powers of two, so that a policy's replay is seldom copied.
        policy.fit_replay(self._settings.replay_megabytes * 1e6 / 2 ** (len(self.policies) - 1).bit_length())
        for cell in feed.cells:
            learner.introduce(read_spec(cell))
        learner.feed(feed.samples)
        policy.note_progress()
        news.joined, news.fault, news.version = True, learner.reward.fault, learner.version
        news.figures.update(policy.figures())
        if feed.wants_weights and has_room and learner.version > feed.version:
            news.weights = save(learner.weights().arrays)

    def _give_way(self) -> None:
        """A sleep, since a task that yields would forfeit its time slice, and starve on a busy machine."""
        if self._shares_cores and time.monotonic() - self._gave_way_at > HOLD_SECONDS:
            time.sleep(1e-6)
            self._gave_way_at = time.monotonic()

    def _train_one(self, key: str) -> bool:
        policy = self.policies[key]
        trained = policy.learner.train(self._give_way) is not None
        policy.note_progress()
        now = time.monotonic()
        expired = now - policy.fed_at > EXPIRY_SECONDS
        if policy.unsaved_since is not None and now - policy.unsaved_since >= self._settings.checkpoint_seconds:
            self._save(policy)
        if expired and policy.unsaved_since is None:
            self.policies.pop(key).learner.reward.close()
        return trained

    def _save(self, policy: HostedPolicy) -> None:
        try:
            policy.save()
            self.storage_fault = ""
        except OSError as error:
            self.storage_fault = f"the learner can't write its checkpoints: {error.strerror}"
            log.error("checkpoint_failed", {"reason": error})

    def _fail(self, key: str, error: Exception) -> None:
        """Its controller will join it again, from its last checkpoint."""
        log.error("policy_failed", {"folder": key, "reason": error}, exc_info=not isinstance(error, SlotwiseError))
        if policy := self.policies.pop(key, None):
            policy.learner.reward.close()
