"""Calls to an OpenAI-compatible server: concurrency, timeouts, retries, and what each kind of failure means."""

import asyncio
import itertools
import math
import time
from dataclasses import dataclass

import httpx2
import openai
from pydantic import BaseModel, Field, ValidationError

from slotwise.backends.rewards.budget import HOUR_SECONDS, Budget
from slotwise.backends.rewards.prompt import REASONING_CHARACTERS, SCHEMA, TOP_SCORE, Verdict
from slotwise.controller.errors import SlotwiseError
from slotwise.controller.settings.judge import JudgeSettings

# The reply is dropped; the call is tried again; nothing will work until somebody acts.
DROPPED = ("cut_off", "malformed", "out_of_range")
TRANSIENT = ("unreachable", "timeout", "rate_limited", "unavailable")
PERMANENT = ("unknown_model", "unauthorized", "rejected", "prompt_cut")

FIRST_BACKOFF_SECONDS = 0.25
LONGEST_BACKOFF_SECONDS = 4
# An endpoint that has never answered gets this many tries at a connection.
FIRST_CONNECTIONS = 3
# The client adds headers from OPENAI_* variables, which were meant for another endpoint. Only these are sent.
HEADERS = ("host", "accept", "accept-encoding", "connection", "content-type", "content-length", "user-agent")
# A prompt must still be counted in full with this many more words. No server has a window below the least.
PADDING_WORDS = 64
LEAST_WINDOW_TOKENS = 256


class OutageError(SlotwiseError):
    """The endpoint can't be used now."""


class _CallError(Exception):
    def __init__(self, cause: str, detail: str) -> None:
        self.cause, self.detail = cause, detail


class _Message(BaseModel):
    content: str | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Usage(BaseModel):
    prompt_tokens: int = Field(0, ge=0)
    completion_tokens: int = Field(0, ge=0)


class _Completion(BaseModel):
    """The part of a reply that is used. The client would let a reply of any shape through."""

    choices: list[_Choice] = Field(min_length=1)
    model: str | None = None
    usage: _Usage | None = None


@dataclass(frozen=True)
class Reply:
    # From 0 to 1. None if the reply was dropped, and then `reasoning` says why.
    score: float | None
    reasoning: str
    # The server's own name for the model that answered.
    model: str = ""
    prompt_tokens: int = 0


class Endpoint:
    def __init__(self, settings: JudgeSettings, budget: Budget) -> None:
        self.url = settings.require_judge()
        self.budget = budget
        self.figures: dict[str, float] = {
            **{f"llm_{name}_total": 0 for name in ("calls", "labels", "store_hits", "samples_dropped")},
            "llm_tokens_total:kind=prompt": 0,
            "llm_tokens_total:kind=completion": 0,
            "llm_latency_seconds_total": 0,
            **{f"llm_failures_total:cause={cause}": 0 for cause in DROPPED + TRANSIENT + PERMANENT},
        }
        self._settings = settings
        self._timeout = settings.llm_timeout_seconds
        self._key = settings.llm_api_key.get_secret_value() if settings.llm_api_key else ""
        self.semaphore = asyncio.Semaphore(settings.llm_concurrency)
        self._answered_at = self._quiet_until = -math.inf
        self._slowest_seconds = 0.0
        transport = openai.DefaultAsyncHttpxClient(
            follow_redirects=False,
            # A proxy that the environment names could read a plain request, key and all.
            trust_env=self.url.startswith("https:"),
            event_hooks={"request": [self._set_headers]},
        )
        self._client = openai.AsyncOpenAI(
            base_url=self.url, api_key="unused", max_retries=0, timeout=None, http_client=transport
        )

    async def ask(self, prompt: str) -> Reply:
        """Call it holding `semaphore`. Raises OutageError if the server refuses, or is silent for too long."""
        completion = await self._complete(prompt, self._settings.llm_max_tokens)
        if completion is None:
            return Reply(None, "the call failed, while others succeeded")
        choice = completion.choices[0]
        text = choice.message.content or ""
        source = self._clean(completion.model or "", 200), completion.usage.prompt_tokens if completion.usage else 0
        try:
            if choice.finish_reason == "length":
                raise _CallError("cut_off", f"cut off at llm_max_tokens = {self._settings.llm_max_tokens}")
            verdict = _parse(text)
        except _CallError as error:
            self.figures[f"llm_failures_total:cause={error.cause}"] += 1
            return Reply(None, f"{error.detail}: {self._clean(text, REASONING_CHARACTERS)}", *source)
        return Reply(verdict.score / TOP_SCORE, self._clean(verdict.reasoning, 5 * REASONING_CHARACTERS), *source)

    async def require_room(self, prompt: str, counted_tokens: int) -> None:
        """Ollama cuts a long prompt without a word. The sign is that a longer one counts no more tokens."""
        if counted_tokens < LEAST_WINDOW_TOKENS:
            return
        async with self.semaphore:
            longer = await self._complete(prompt + " and" * PADDING_WORDS, max_tokens=1)
        if longer and longer.usage and longer.usage.prompt_tokens < counted_tokens + PADDING_WORDS / 2:
            self.figures["llm_failures_total:cause=prompt_cut"] += 1
            raise OutageError(
                f"the LLM at {self.url} cuts prompts to {longer.usage.prompt_tokens} tokens; give it a longer "
                "context (OLLAMA_CONTEXT_LENGTH), or shorten the intent or llm_prompt"
            )

    async def close(self) -> None:
        await self._client.close()

    async def _complete(self, prompt: str, max_tokens: int) -> _Completion | None:
        began, pause = time.monotonic(), FIRST_BACKOFF_SECONDS
        for tries in itertools.count(1):
            if self._quiet_until >= self._deadline(began):
                raise OutageError(f"the LLM at {self.url} is rate limited, and has asked for a pause (Retry-After)")
            await asyncio.sleep(self._quiet_until - time.monotonic())
            try:
                return await self._try(prompt, max_tokens, began)
            except _CallError as error:
                self.figures[f"llm_failures_total:cause={error.cause}"] += 1
                absent = error.cause == "unreachable" and not self._slowest_seconds and tries >= FIRST_CONNECTIONS
                retry_at = max(time.monotonic() + pause, self._quiet_until)
                if error.cause in PERMANENT or absent or retry_at >= self._deadline(began):
                    if error.cause not in PERMANENT and retry_at < self._answered_at + self._timeout:
                        break
                    raise OutageError(f"the LLM at {self.url} {error.detail}") from None
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_BACKOFF_SECONDS)
        return None

    def _deadline(self, began: float) -> float:
        """A server may take calls in turn, so a call goes on waiting while the others are being answered."""
        return min(
            max(began, self._answered_at) + self._timeout, began + self._timeout * self._settings.llm_concurrency
        )

    async def _try(self, prompt: str, max_tokens: int, began: float) -> _Completion:
        if self.budget.left() < 1:
            raise OutageError(f"the LLM call budget is spent (llm_call_budget = {self.budget.calls})")
        self.budget.spend(1)
        self.figures["llm_calls_total"] += 1
        sent = time.monotonic()
        # Once the server's pace is known, a call that is far slower is taken for lost, in time to send it again.
        lost_at = sent + max(4 * self._slowest_seconds, self._timeout / 2) if self._slowest_seconds else math.inf
        call = asyncio.create_task(self._send(prompt, max_tokens))
        try:
            while not call.done() and (left := min(self._deadline(began), lost_at) - time.monotonic()) > 0:
                await asyncio.wait([call], timeout=left)
            if not call.done():
                detail = f"gave no answer in {self._timeout:g} s; if it is only slow, raise llm_timeout_seconds"
                raise _CallError("timeout", detail)
            completion = call.result()
        finally:
            call.cancel()
            self.figures["llm_latency_seconds_total"] += time.monotonic() - sent
        self._answered_at = time.monotonic()
        self._slowest_seconds = max(self._slowest_seconds, self._answered_at - sent)
        if usage := completion.usage:
            self.figures["llm_tokens_total:kind=prompt"] += usage.prompt_tokens
            self.figures["llm_tokens_total:kind=completion"] += usage.completion_tokens
        return completion

    async def _send(self, prompt: str, max_tokens: int) -> _Completion:
        request = {
            "model": self._settings.llm_model,
            # Mistral's templates may reject a system role, and Ollama ignores max_completion_tokens.
            "messages": [{"role": "user", "content": prompt}],
            "max_tokens": max_tokens,
            "temperature": 0,
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "verdict", "schema": SCHEMA, "strict": True},
            },
        }
        try:
            response = await self._client.post("/chat/completions", body=request, cast_to=httpx2.Response)
            return _Completion.model_validate_json(response.content)
        except ValidationError:
            raise _CallError("malformed", "does not answer like an OpenAI-compatible server") from None
        except openai.APIError as error:
            # The model did no work, so waiting for a server to come back uses up no budget.
            self.budget.spend(-1)
            raise self._explain(error) from None

    def _explain(self, error: openai.APIError) -> _CallError:
        if not isinstance(error, openai.APIStatusError):
            return _CallError("unreachable", f"can't be reached: {self._clean(str(error.__cause__ or error), 200)}")
        status = error.status_code
        if status in (401, 403):
            # The body is left out, since some servers quote a part of the key.
            return _CallError("unauthorized", f"refused access (HTTP {status}); check SLOTWISE_LLM_API_KEY")
        said = f"HTTP {status}: {self._clean(error.response.text, 300)}"
        if status == 404:
            return _CallError("unknown_model", f"has no model {self._settings.llm_model!r}, or no such path ({said})")
        if status < 500 and status not in (408, 429):
            return _CallError("rejected", f"rejected the request ({said})")
        if (after := error.response.headers.get("retry-after", "")).isdecimal():
            self._quiet_until = time.monotonic() + min(float(after), HOUR_SECONDS)
        cause = "rate_limited" if status == 429 else "unavailable"
        return _CallError(cause, f"is {cause.replace('_', ' ')} ({said})")

    async def _set_headers(self, request: httpx2.Request) -> None:
        for name in [name for name in request.headers if name not in HEADERS]:
            del request.headers[name]
        if self._key:
            request.headers["authorization"] = f"Bearer {self._key}"

    def _clean(self, text: str, characters: int) -> str:
        """A server's words, made fit for a log, a terminal or the store: one printable line, without the key."""
        text = text.replace(self._key, "***") if self._key else text
        return "".join(part if part.isprintable() else " " for part in text[:characters]).strip()


def _parse(text: str) -> Verdict:
    try:
        verdict = Verdict.model_validate_json(text)
    except ValidationError:
        raise _CallError("malformed", "not the JSON that was asked for") from None
    if not 0 <= verdict.score <= TOP_SCORE:
        raise _CallError("out_of_range", f"the score is not from 0 to {TOP_SCORE}")
    return verdict
