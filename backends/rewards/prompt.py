"""What a judge is asked, and the form that its reply must have."""

import json
import re
from string import Template
from typing import Any

from slotwise.controller.problems.wording import Wording

# Stands for the outcome in a frame. Quoting takes it out of an intent, so no intent can pose as the outcome.
OUTCOME_MARK = "\x1a"
TOP_SCORE = 100
# Long enough for a few sentences. A model that rambles is made to go on to its score.
REASONING_CHARACTERS = 800

TEMPLATE = """\
You are judging one decision of a network resource controller.
$task

The operator's goal: $intent

What the decision did:
$outcome

Think step by step, in at most five short sentences: is anything short, is anything wasted, and how much does that \
matter for the operator's goal? Then score the decision from 0 (the worst for that goal) to 100 (the best)."""

# Follows every template. Servers enforce the schema without showing it to the model.
REPLY_FORM = '\nReply in JSON: {"reasoning": your steps, "score": an integer from 0 to 100}'

# The reasoning comes first, so that the score follows from it. Servers enforce bounds on integers only.
SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {
        "reasoning": {"type": "string", "maxLength": REASONING_CHARACTERS},
        "score": {"type": "integer", "minimum": 0, "maximum": TOP_SCORE},
    },
    "required": ["reasoning", "score"],
    "additionalProperties": False,
}
RESPONSE_FORMAT = {"type": "json_schema", "json_schema": {"name": "verdict", "schema": SCHEMA, "strict": True}}

# Servers read such text as <|im_end|>, </s> or [INST] as the end or start of a turn.
_CONTROL_TOKEN = re.compile(r"<(?=[|/\w\uff5c])|\[(?=/?[A-Z_]+\])")
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def quote(text: str) -> str:
    """A user's text as one quoted line, which can neither end the turn nor pose as a part of the prompt."""
    return _CONTROL_TOKEN.sub(r"\g<0> ", json.dumps(text, ensure_ascii=False).translate(_LINE_BREAKS))


class Prompt:
    """A template with everything filled in but the outcome."""

    def __init__(self, wording: Wording, template: str = "", intent: str = "") -> None:
        self.intent = intent or wording.GOAL
        self.frame = Template((template or TEMPLATE) + REPLY_FORM).substitute(
            task=wording.TASK, intent=quote(self.intent), outcome=OUTCOME_MARK
        )

    def about(self, described_outcome: str) -> str:
        return self.frame.replace(OUTCOME_MARK, described_outcome)
