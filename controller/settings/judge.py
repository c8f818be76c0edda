"""Settings of the LLM judge."""

from slotwise.controller.settings.state import StateSettings


class JudgeSettings(StateSettings):
    llm_url: str | None = None
    llm_model: str = "mathstral"
    intent: str = ""
