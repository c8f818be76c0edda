"""Reads a judge's reply as servers really give it: in a Markdown fence, after its thinking, or with prose around it.

Only the score must be exact. Libraries that repair JSON guess at it: they read `100 - 15` as 100.
"""

import json
import re
from typing import Any

from pydantic import BaseModel, Field

from slotwise.backends.rewards.prompt import TOP_SCORE

# A template may open the block itself, so that the reply only closes it.
_THINKING_ENDS = re.compile(r"</think(?:ing)?>|\[/THINK\]")
_THINKING_BEGINS = re.compile(r"<think(?:ing)?>|\[THINK\]")
# The whole value must be there: a reply that was cut off after the 8 of 85 has no score.
_SCORE = re.compile(r"""["']score["']\s*:\s*["']?(-?\d+(?:\.\d+)?)["']?\s*(?:}|,(?!\d))""", re.IGNORECASE)
# With no schema to hold it, a model may give its score on a line of Markdown instead.
_SCORE_LINE = re.compile(r"^[#* ]*(?:final )?score[* ]*:[* ]*(\d+(?:\.\d+)?)(?: ?/ ?100)?[* .]*\r?\n", re.I | re.M)


class CallError(Exception):
    """`cause` is the label of the failure in the metrics."""

    def __init__(self, cause: str, detail: str) -> None:
        self.cause, self.detail = cause, detail


class _Message(BaseModel):
    # Mistral's reasoning models give a list of chunks, of which only those of type `text` are the answer.
    content: str | list[dict[str, Any]] | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Usage(BaseModel):
    prompt_tokens: int = Field(0, ge=0)
    completion_tokens: int = Field(0, ge=0)


class Completion(BaseModel):
    """The part of a reply that is used. The client would let a reply of any shape through."""

    choices: list[_Choice] = Field(min_length=1)
    model: str | None = None
    usage: _Usage | None = None

    @property
    def text(self) -> str:
        content = self.choices[0].message.content or ""
        if isinstance(content, str):
            return content
        return "".join(str(chunk.get("text", "")) for chunk in content if chunk.get("type", "text") == "text")

    def verdict(self) -> tuple[float, str]:
        """The score, from 0 to 1, and the reasoning. Raises CallError unless the answer holds exactly one score."""
        answer = _THINKING_BEGINS.split(_THINKING_ENDS.split(self.text)[-1])[0]
        cut_off = self.choices[0].finish_reason == "length"
        scores = set(map(float, _SCORE.findall(answer) or _SCORE_LINE.findall(answer if cut_off else answer + "\n")))
        if not scores and cut_off:
            raise CallError("cut_off", "cut off; raise llm_max_tokens")
        if len(scores) != 1:
            raise CallError("malformed", "several scores" if scores else "not the JSON that was asked for")
        if not 0 <= (score := scores.pop()) <= TOP_SCORE:
            raise CallError("out_of_range", f"the score is not from 0 to {TOP_SCORE}")
        try:
            reasoning = json.JSONDecoder(strict=False).raw_decode(answer, answer.index("{"))[0]["reasoning"]
        except (ValueError, KeyError, RecursionError):
            reasoning = answer
        return score / TOP_SCORE, str(reasoning)
