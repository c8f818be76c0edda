"""The forms in which servers give a right answer, and those that only look like one."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise.backends.rewards.reply import CallError, Completion

ANSWER = '{"reasoning": "Nothing is short.", "score": 85}'
DRAFT = '{"reasoning": "A first try.", "score": 10}'


def verdict(content, finish_reason="stop"):
    return Completion(choices=[{"message": {"content": content}, "finish_reason": finish_reason}]).verdict()


@pytest.mark.parametrize(
    "content",
    [
        f"```json\n{ANSWER}\n```",
        f"Here it is:\n```\n{ANSWER}\n```\nThe score of 85 means that {{all}} is well.",
        f"<think>Perhaps {DRAFT}?</think>\n\n{ANSWER}",
        f"Perhaps {DRAFT}?\n</think>{ANSWER}",
        f"[THINK]{DRAFT}[/THINK]{ANSWER}",
        f"{ANSWER}\nOnce more: {ANSWER}",
        '{"reasoning": "Nothing is short.", "score": "85"}',
        '{\n  "score": 85.0,\n  "reasoning": "Nothing is short.",\n  "confidence": 3\n}',
        [{"type": "thinking", "thinking": [{"type": "text", "text": DRAFT}]}, {"type": "text", "text": ANSWER}],
        [{"type": "text", "text": ANSWER[:44]}, {"type": "text", "text": ANSWER[44:]}],
    ],
)
def test_a_right_answer_is_read_whatever_surrounds_it(content):
    assert verdict(content) == (0.85, "Nothing is short.")


@pytest.mark.parametrize("line", ["**Score:** 85", "Final score: 85/100."])
def test_a_score_on_a_line_of_its_own_counts_unless_it_may_be_cut(line):
    assert verdict(f"**Reasoning:** nothing is short.\n\n{line}")[0] == 0.85
    with pytest.raises(CallError, match="cut_off"):
        verdict(line, "length")


@pytest.mark.parametrize("reasoning", [r'"\( 3 \approx \pi \)"', '"the "db" is fine"', '["one", "two"]', "[" * 5000])
def test_a_flaw_in_the_reasoning_does_not_cost_the_score(reasoning):
    assert verdict(f'{{"reasoning": {reasoning}, "score": 85}}')[0] == 0.85


@pytest.mark.parametrize(
    "content",
    [
        *(ANSWER.replace("85", score) for score in ("100 - 15", "8/10", '"7 out of 10"', "8,5", "true", "NaN", "1e9")),
        f"{DRAFT} or rather {ANSWER}",
        f"<think>{DRAFT}",
        "Score: 8/10",
        None,
    ],
)
def test_no_score_is_guessed(content):
    with pytest.raises(CallError):
        verdict(content)


@given(st.text(st.characters(exclude_characters="'<[")), st.integers(0, 100), st.data())
def test_a_reply_that_is_cut_anywhere_gives_its_own_score_or_none(reasoning, score, data):
    answer = json.dumps({"reasoning": f'{reasoning} "score": 3,', "score": score})
    assert verdict(f"{answer} And furthermore", "length")[0] == score / 100
    with pytest.raises(CallError, match="cut_off"):
        verdict(answer[: data.draw(st.integers(0, len(answer) - 1))], "length")
