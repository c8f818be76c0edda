"""Settings of `slotwise serve` and `slotwise learner`. docs/configuration.md explains each."""

import os
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator
from pydantic_settings import NoDecode

from slotwise.controller.core.cell import Mode
from slotwise.controller.core.plugins import installed
from slotwise.controller.core.spec import Name
from slotwise.controller.errors import InputError, validated
from slotwise.controller.settings.backends import Backends
from slotwise.controller.settings.network import Address, ClientSettings, ListenerSettings, Token
from slotwise.controller.settings.state import UserPath


def _paths(value: object) -> object:
    return value.split(os.pathsep) if isinstance(value, str) else value


class LearningSettings(Backends):
    """What a learner needs, whether it is the service's child or runs alone."""

    checkpoint_seconds: float = Field(60, ge=0.05)
    kept_checkpoints: int = Field(3, ge=2)
    kept_versions: int = Field(120, ge=1)
    replay_megabytes: float = Field(512, ge=0.01)
    max_policies: int = Field(4096, ge=1)
    learner_timeout_seconds: float = Field(60, ge=1)

    @field_validator("lockstep")
    @classmethod
    def _nothing_waits(cls, lockstep: bool) -> bool:
        if lockstep:
            raise ValueError("only a simulation runs in lock-step; a service never waits for its learner")
        return lockstep

    def check_reward(self, *, built_here: bool) -> None:
        """By name alone, since loading a reward may load torch."""
        if self.reward.partition(":")[0] not in (known := installed("rewards")):
            raise InputError(f"{self.reward!r} is not among the rewards: {', '.join(sorted(known))}")
        self.check_intent()
        if built_here and self.reward in ("llm", "llm-direct"):
            self.require_judge()


class LearnerSettings(LearningSettings, ListenerSettings):
    listen: Address = "127.0.0.1:50052"
    http: Address = "127.0.0.1:9465"


class ServiceSettings(LearningSettings, ListenerSettings):
    # The mode of a cell that no admin has set.
    mode: Annotated[Mode, BeforeValidator(lambda name: str(name).lower())] = Mode.ONLINE
    start_from: Annotated[tuple[UserPath, ...], NoDecode, BeforeValidator(_paths)] = ()
    local_socket: UserPath | None = None
    transition_log_megabytes: float = Field(0, ge=0)

    max_cells: int = Field(2000, ge=1)
    # Slices and services, over all cells: in all, and with metrics of their own.
    max_units: int = Field(32_000, ge=1)
    max_labelled_units: int = Field(4000, ge=0)
    max_streams: int = Field(2000, ge=1)
    idle_seconds: float = Field(600, gt=0)

    exchange_seconds: float = Field(1, ge=0.01, le=5)
    learner_priority: Literal["idle", "low", "normal"] = "low"
    learner: Address | None = None
    learner_token: Token | None = None
    learner_ca: UserPath | None = None
    learner_cert: UserPath | None = None
    learner_key: UserPath | None = None
    # Tells this controller's cells from another's of the same name at a remote learner.
    controller_name: Name | None = None

    @model_validator(mode="after")
    def _judge_is_the_learners(self) -> Self:
        if self.learner and (self.intent or self.llm_prompt):
            raise ValueError("with a remote learner, give the intent and the prompt to `slotwise learner`")
        return self

    def remote_learner(self) -> ClientSettings:
        keys = {"token": self.learner_token, "client_cert": self.learner_cert, "client_key": self.learner_key}
        reach = {"connect": self.learner, "tls_ca": self.learner_ca, "insecure": self.insecure}
        return validated(ClientSettings, reach | keys, "the remote learner")
