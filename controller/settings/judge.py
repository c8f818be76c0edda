"""Settings of the LLM judge. docs/llm.md explains each."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from string import Template
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import Field, JsonValue, SecretStr, field_validator
from pydantic_settings import NoDecode

from slotwise.controller.errors import InputError
from slotwise.controller.settings.state import StateSettings

PLACEHOLDERS = ("task", "intent", "outcome")
MAX_FIELDS_CHARACTERS = 8000


class JudgeSettings(StateSettings):
    llm_url: str | None = Field(None, max_length=2000)
    llm_model: str = Field("mathstral", min_length=1, max_length=200, pattern=r"^[^\p{Cc}]+$")
    llm_api_key: SecretStr | None = None
    intent: str = Field("", max_length=2000)
    # The text of a template. Empty for the built-in one.
    llm_prompt: str = Field("", max_length=8000)
    # Calls in any hour of a service, or in a whole simulation. None leaves it to the reward.
    llm_call_budget: int | None = Field(None, ge=100, le=10**9)
    llm_concurrency: int = Field(4, ge=1, le=256)
    # How long the endpoint may go without answering anything.
    llm_timeout_seconds: float = Field(20, ge=0.1, le=3600)
    llm_max_tokens: int = Field(512, ge=16, le=32_768)
    # Added to each request, in place of any field of that name. None leaves a field out.
    llm_request_fields: Annotated[dict[str, JsonValue], NoDecode] = Field(default_factory=dict)
    llm_min_agreement: float = Field(0.8, ge=0, le=1)
    llm_label_share: float = Field(0.003, gt=0, le=1)
    llm_wait_seconds: float = Field(60, ge=0.1, le=3600)
    llm_store_labels: int = Field(100_000, ge=100, le=10**8)

    @field_validator("llm_url")
    @classmethod
    def _is_a_plain_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        url = url.strip()
        if any(mark in url for mark in "@?#"):
            raise ValueError("must have no user, password or query, since it is shown in logs; use llm_api_key")
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or not _is_one_word(url):
            raise ValueError("must look like http://127.0.0.1:11434/v1")
        # People paste the bare address of the server, or the whole address of the call.
        path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        return f"{parts.scheme}://{parts.netloc}{path}"

    @field_validator("llm_api_key")
    @classmethod
    def _fits_a_header(cls, key: SecretStr | None) -> SecretStr | None:
        text = key.get_secret_value().strip() if key else ""
        if not _is_one_word(text):
            raise ValueError("must be printable ASCII with no spaces")
        return SecretStr(text) if text else None

    @field_validator("llm_request_fields", mode="before")
    @classmethod
    def _from_a_variable(cls, fields: object) -> object:
        return json.loads(fields) if isinstance(fields, str) else fields

    @field_validator("llm_request_fields")
    @classmethod
    def _leaves_the_question_alone(cls, fields: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if fields.keys() & {"model", "messages", "stream"}:
            raise ValueError("must not set model, messages or stream")
        if len(json.dumps(fields, allow_nan=False)) > MAX_FIELDS_CHARACTERS:
            raise ValueError(f"must come to at most {MAX_FIELDS_CHARACTERS} characters of JSON")
        return fields

    @field_validator("intent", "llm_prompt")
    @classmethod
    def _without_margins(cls, text: str) -> str:
        return text.strip()

    @field_validator("llm_prompt")
    @classmethod
    def _is_a_template(cls, text: str) -> str:
        template = Template(text)
        names = template.get_identifiers()
        if not template.is_valid() or set(names) - set(PLACEHOLDERS):
            raise ValueError("may hold only $task, $intent and $outcome; write $$ for a dollar sign")
        if text and "outcome" not in names:
            raise ValueError("must be the text of a template, with $outcome in it")
        return text

    @property
    def judge_name(self) -> str:
        """The model, with a digest of the request's extra fields, since they may change its answers."""
        digest = hashlib.sha256(json.dumps(self.llm_request_fields, sort_keys=True).encode()).hexdigest()
        return f"{self.llm_model}+{digest[:8]}" if self.llm_request_fields else self.llm_model

    def require_judge(self) -> str:
        """The endpoint, if these settings are enough for an LLM reward. No host is ever contacted by default."""
        if self.llm_url is None:
            raise InputError(
                "the LLM rewards need --llm-url (or SLOTWISE_LLM_URL): an OpenAI-compatible endpoint, "
                "such as http://127.0.0.1:11434/v1 for Ollama"
            )
        if self.intent and self.llm_prompt and "intent" not in Template(self.llm_prompt).get_identifiers():
            raise InputError("llm_prompt has no $intent, so the judge would never see the intent that was given")
        return self.llm_url


def keep_key_with_its_url(layers: Sequence[Mapping[str, Any]]) -> None:
    """Refuse to send a key that was given beside one URL to another. The layers of settings come weakest first."""
    url = meant_for = None
    for layer in layers:
        url = layer.get("llm_url", url)
        if "llm_api_key" in layer:
            meant_for = layer.get("llm_url")
    if meant_for and _server(meant_for) != _server(url):
        raise InputError(
            "llm_api_key was given together with another llm_url, so it is not sent to this one; "
            "set SLOTWISE_LLM_URL and SLOTWISE_LLM_API_KEY for this endpoint, or leave the key out"
        )


def _server(url: object) -> list[str]:
    return str(url).strip().lower().split("/")[:3]


def _is_one_word(text: str) -> bool:
    return all("!" <= character <= "~" for character in text)
