"""Which plug-ins run."""

from pydantic import Field

from slotwise.controller.errors import InputError
from slotwise.controller.settings.judge import JudgeSettings


class Backends(JudgeSettings):
    # One name, or one for each problem with a comma between. A problem that is not named gets its default.
    policy: str = ""
    plane: str = "spare"
    reward: str = "formula"
    seed: int = Field(0, ge=0, lt=2**63)
    # Set by the in-process simulation, in which the world waits for the learner, so a reward may wait too.
    lockstep: bool = Field(False, exclude=True)

    def check_intent(self) -> None:
        if self.intent and self.reward == "formula":
            raise InputError("the reward formula reads no intent; add --reward llm, or leave the intent out")
