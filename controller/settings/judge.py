"""Settings of the LLM judge."""

from slotwise.controller.core.spec import Strict


class JudgeSettings(Strict):
    llm_url: str | None = None
    llm_model: str = "mathstral"
    intent: str = ""
