"""Ollama with SmolLM2-135M: a real server, and a real model that is no good as a judge."""

import pytest

from slotwise.backends.rewards.label_store import read_labels
from slotwise.controller.errors import SlotwiseError
from support.needs import need, program
from support.ollama import download, serving

# A busy machine is slow, and that is not what is tested here.
PATIENT = {"llm_timeout_seconds": 200}


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    executable = program("ollama")
    try:
        weights = download("HuggingFaceTB/SmolLM2-135M-Instruct")
    except OSError as error:
        need(False, f"needs SmolLM2-135M-Instruct from Hugging Face: {error}")
    with serving(executable, tmp_path_factory.mktemp("ollama"), weights, "smol") as server:
        yield server


def test_requests_succeed_and_replies_parse_but_this_weak_judge_is_refused(ollama, make_reward, tmp_path):
    with pytest.raises(SlotwiseError, match="'smol' failed its test"):
        make_reward("llm", llm_url=ollama.url, llm_model="smol", **PATIENT)
    answers = read_labels(tmp_path, None, "", 100)
    assert len(answers) >= 3 and all(answer["score"] is not None and answer["reasoning"] for answer in answers)


def test_a_model_that_was_never_pulled_is_named(ollama, make_reward):
    with pytest.raises(SlotwiseError, match="no model 'mathstral'"):
        make_reward("llm", llm_url=ollama.url, **PATIENT)


def test_a_reply_that_is_cut_off_is_dropped(ollama, make_reward):
    with pytest.raises(SlotwiseError, match="cut off; raise llm_max_tokens"):
        make_reward("llm", llm_url=ollama.url, llm_model="smol", llm_max_tokens=16, llm_min_agreement=1, **PATIENT)


def test_a_prompt_that_ollama_cuts_in_silence_is_noticed(ollama, make_reward):
    ollama.create("narrow", "FROM smol\nPARAMETER num_ctx 256\n")
    with pytest.raises(SlotwiseError, match="cuts prompts to 256 tokens"):
        make_reward("llm", llm_url=ollama.url, llm_model="narrow", llm_max_tokens=16, **PATIENT)
