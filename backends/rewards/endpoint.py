"""Calls to an OpenAI-compatible server: concurrency, timeouts, retries, and what each kind of failure means."""

import asyncio
import itertools
import math
import time
from dataclasses import dataclass
from typing import Any

import httpx2
import openai
from pydantic import ValidationError

from slotwise.backends.rewards.budget import HOUR_SECONDS, Budget
from slotwise.backends.rewards.prompt import REASONING_CHARACTERS, RESPONSE_FORMAT
from slotwise.backends.rewards.reply import CallError, Completion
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
# Fields of a request that a judge can do without, for servers that reject them.
OPTIONAL = ("response_format", "max_tokens", "max_completion_tokens", "temperature")

Fields = dict[str, Any]


class OutageError(SlotwiseError):
    """The endpoint can't be used now."""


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
        self._rejected_fields: set[str] = set()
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
        completion = await self._complete(prompt, {})
        if completion is None:
            return Reply(None, "the call failed, while others succeeded")
        source = self._clean(completion.model or "", 200), completion.usage.prompt_tokens if completion.usage else 0
        try:
            score, reasoning = completion.verdict()
        except CallError as error:
            self.figures[f"llm_failures_total:cause={error.cause}"] += 1
            return Reply(None, f"{error.detail}: {self._clean(completion.text, REASONING_CHARACTERS)}", *source)
        return Reply(score, self._clean(reasoning, 5 * REASONING_CHARACTERS), *source)

    async def require_room(self, prompt: str, counted_tokens: int) -> None:
        """Ollama cuts a long prompt without a word. The sign is that a longer one counts no more tokens.

        Under a schema it prompts a thinking model twice and counts the thinking too, so these calls have none.
        """
        if counted_tokens < LEAST_WINDOW_TOKENS or "max_tokens" in self._rejected_fields:
            return
        counts, brief = [], {"max_tokens": 1, "response_format": None}
        for text in (prompt, prompt + " and" * PADDING_WORDS):
            async with self.semaphore:
                completion = await self._complete(text, brief)
            counts.append(completion.usage.prompt_tokens if completion and completion.usage else math.nan)
        if counts[1] < counts[0] + PADDING_WORDS / 2:
            self.figures["llm_failures_total:cause=prompt_cut"] += 1
            raise OutageError(
                f"the LLM at {self.url} cuts prompts to {counts[1]} tokens; give it a longer "
                "context (OLLAMA_CONTEXT_LENGTH), or shorten the intent or llm_prompt"
            )

    async def close(self) -> None:
        await self._client.close()

    async def _complete(self, prompt: str, overrides: Fields) -> Completion | None:
        began, pause = time.monotonic(), FIRST_BACKOFF_SECONDS
        for tries in itertools.count(1):
            if self._quiet_until >= self._deadline(began):
                raise OutageError(f"the LLM at {self.url} is rate limited, and has asked for a pause (Retry-After)")
            if self._quiet_until > time.monotonic():
                await asyncio.sleep(self._quiet_until - time.monotonic())
            try:
                return await self._try(prompt, overrides, began)
            except CallError as error:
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

    async def _try(self, prompt: str, overrides: Fields, began: float) -> Completion:
        if self.budget.left() < 1:
            raise OutageError(f"the LLM call budget is spent (llm_call_budget = {self.budget.calls})")
        self.budget.spend(1)
        sent = time.monotonic()
        # Once the server's pace is known, a call that is far slower is taken for lost, in time to send it again.
        lost_at = sent + max(4 * self._slowest_seconds, self._timeout / 2) if self._slowest_seconds else math.inf
        call = asyncio.create_task(self._send(prompt, overrides))
        try:
            while not call.done() and (left := min(self._deadline(began), lost_at) - time.monotonic()) > 0:
                await asyncio.wait([call], timeout=left)
            if not call.done():
                detail = f"gave no answer in {self._timeout:g} s; if it is only slow, raise llm_timeout_seconds"
                raise CallError("timeout", detail)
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

    async def _send(self, prompt: str, overrides: Fields) -> Completion:
        """While the server rejects the request, leave out one optional field after another. Remember what worked."""
        rejected = set(self._rejected_fields)
        # Some servers don't say which field they reject. Once one has answered, no field is the cause.
        may_guess = not self._slowest_seconds
        while True:
            request = self._request(prompt, overrides, rejected)
            self.figures["llm_calls_total"] += 1
            try:
                response = await self._client.post("/chat/completions", body=request, cast_to=httpx2.Response)
                self._rejected_fields |= rejected
                return Completion.model_validate_json(response.content)
            except ValidationError:
                raise CallError("malformed", "does not answer like an OpenAI-compatible server") from None
            except openai.APIError as error:
                optional = [name for name in OPTIONAL if name in request.keys() - self._settings.llm_request_fields]
                suspects = [name for name in optional if name in error.message] or optional * may_guess
                if not suspects or getattr(error, "status_code", None) not in (400, 422, 501):
                    # The model did no work, so waiting for a server to come back uses up no budget.
                    self.budget.spend(-1)
                    raise self._explain(error) from None
                rejected.add(suspects[0])

    def _request(self, prompt: str, overrides: Fields, rejected: set[str]) -> Fields:
        settings = self._settings
        request = {
            "model": settings.llm_model,
            # Mistral's templates may reject a system role.
            "messages": [{"role": "user", "content": prompt}],
            # Ollama ignores the newer name, and OpenAI's reasoning models reject the older.
            "max_completion_tokens" if "max_tokens" in rejected else "max_tokens": settings.llm_max_tokens,
            "temperature": 0,
            "response_format": RESPONSE_FORMAT,
            **settings.llm_request_fields,
            **overrides,
        }
        return {name: value for name, value in request.items() if value is not None and name not in rejected}

    def _explain(self, error: openai.APIError) -> CallError:
        if not isinstance(error, openai.APIStatusError):
            return CallError("unreachable", f"can't be reached: {self._clean(str(error.__cause__ or error), 200)}")
        status = error.status_code
        if status in (401, 403):
            # The body is left out, since some servers quote a part of the key.
            return CallError("unauthorized", f"refused access (HTTP {status}); check SLOTWISE_LLM_API_KEY")
        said = f"HTTP {status}: {self._clean(error.response.text, 300)}"
        if status == 404:
            return CallError("unknown_model", f"has no model {self._settings.llm_model!r}, or no such path ({said})")
        if status < 500 and status not in (408, 429):
            return CallError("rejected", f"rejected the request ({said})")
        if (after := error.response.headers.get("retry-after", "")).isdecimal():
            self._quiet_until = time.monotonic() + min(float(after), HOUR_SECONDS)
        cause = "rate_limited" if status == 429 else "unavailable"
        return CallError(cause, f"is {cause.replace('_', ' ')} ({said})")

    async def _set_headers(self, request: httpx2.Request) -> None:
        for name in [name for name in request.headers if name not in HEADERS]:
            del request.headers[name]
        if self._key:
            request.headers["authorization"] = f"Bearer {self._key}"

    def _clean(self, text: str, characters: int) -> str:
        """A server's words, made fit for a log, a terminal or the store: one printable line, without the key."""
        text = text.replace(self._key, "***") if self._key else text
        return "".join(part if part.isprintable() else " " for part in text[:characters]).strip()
