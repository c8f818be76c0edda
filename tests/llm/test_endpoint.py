"""How real servers behave, played by the scripted judge."""

import threading

import pytest

from slotwise.cli.settings import load_settings
from slotwise.controller.errors import InputError, SlotwiseError
from slotwise.controller.settings.backends import Backends
from support.judge import ScriptedJudge
from support.rewards import LAYOUT, failures, rows
from support.service import eventually

KEY = "sk-made-up-for-this-test"


def test_a_request_is_one_user_message_for_mathstral_with_a_schema_that_puts_reasoning_first(judge, make_reward):
    make_reward()
    _, body = judge.requests[0]
    assert body["model"] == "mathstral"
    assert [message["role"] for message in body["messages"]] == ["user"]
    assert body["max_tokens"] == 512 and "max_completion_tokens" not in body
    fields = body["response_format"]["json_schema"]["schema"]["properties"]
    assert list(fields) == ["reasoning", "score"] and fields["score"]["type"] == "integer"


@pytest.mark.parametrize("name", ["llm", "llm-direct"])
def test_with_no_url_a_reward_refuses_even_if_the_openai_variables_name_one(name, judge, make_reward, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", judge.url)
    with pytest.raises(InputError, match="--llm-url"):
        make_reward(name, llm_url=None)
    assert judge.calls == 0


@pytest.mark.parametrize(
    ("behaviour", "reason"),
    [
        ("unknown-model", "no model 'mathstral'"),
        ("too-long", "exceeds the available context"),
        ("bad-key", "refused access"),
        ("loading", "unavailable.*Loading model"),
        ("rate-limited", "rate limited"),
        ("hang", "no answer in 1 s"),
        ("not-a-completion", "OpenAI-compatible"),
    ],
)
def test_a_run_stops_at_its_start_and_says_what_the_server_did(behaviour, reason, judge, make_reward):
    judge.behaviour = behaviour
    with pytest.raises(SlotwiseError, match=reason):
        make_reward(llm_timeout_seconds=1 if behaviour == "hang" else 1.5)


def test_a_dead_endpoint_stops_a_run_without_waiting_out_the_timeout(judge, make_reward):
    judge.stop()
    with pytest.raises(SlotwiseError, match="can't be reached"):
        make_reward(llm_timeout_seconds=3600)


@pytest.mark.parametrize(
    ("behaviour", "cause"), [("cut-off", "cut_off"), ("prose", "malformed"), ("out-of-range", "out_of_range")]
)
def test_a_bad_reply_drops_its_row_and_is_never_a_score(behaviour, cause, judge, make_reward):
    reward, given = make_reward(llm_concurrency=1), rows(3)
    judge.script.extend(["good", behaviour])
    kept, scores = reward.label(given, LAYOUT)
    assert kept.tolist() == given[[0, 2]].tolist() and scores.min() > 0.1
    assert failures(reward) == {cause: 1} and not reward.fault
    assert reward.figures()["llm_samples_dropped_total"] == 1


@pytest.mark.parametrize(("behaviour", "cause"), [("loading", "unavailable"), ("rate-limited", "rate_limited")])
def test_a_call_is_sent_again_after_a_passing_refusal(behaviour, cause, judge, make_reward):
    judge.script.append(behaviour)
    reward = make_reward()
    assert reward.ready and failures(reward) == {cause: 1}
    assert reward.figures()["llm_calls_total"] == judge.calls


def test_nothing_is_sent_during_a_pause_that_the_server_asked_for(judge, make_reward):
    judge.behaviour, judge.retry_after_seconds = "rate-limited", 600
    reward = make_reward(lockstep=False, llm_concurrency=1)
    eventually(lambda: "Retry-After" in reward.fault)
    assert judge.calls == 1


def test_one_lost_call_is_sent_again(judge, make_reward):
    reward = make_reward(llm_timeout_seconds=6)
    judge.script.append("hang")
    assert len(reward.label(rows(4), LAYOUT)[0]) == 4
    assert failures(reward) == {"timeout": 1}


def test_a_run_rides_out_a_restart(judge, make_reward):
    reward = make_reward(llm_timeout_seconds=120)
    judge.stop()
    restart = threading.Thread(target=lambda: eventually(lambda: failures(reward)) and judge.start())
    restart.start()
    assert len(reward.label(rows(8), LAYOUT)[0]) == 8
    restart.join()
    assert set(failures(reward)) == {"unreachable"} and not reward.fault


def test_an_endpoint_that_dies_during_a_run_is_a_fault_and_gives_no_scores(judge, make_reward):
    reward = make_reward(llm_timeout_seconds=2)
    judge.stop()
    assert len(reward.label(rows(64), LAYOUT)[0]) == 0
    assert "can't be reached" in reward.fault and not reward.ready


def test_a_prompt_that_is_cut_in_silence_is_noticed(judge, make_reward):
    judge.window_tokens = 512
    make_reward()
    with pytest.raises(SlotwiseError, match="cuts prompts to 512 tokens"):
        make_reward(intent="Spare nothing. " * 100)


def test_a_thinking_model_is_not_taken_for_one_that_cuts_prompts(judge, make_reward):
    judge.thinking_tokens = 300
    assert make_reward().ready
    judge.window_tokens = 512
    with pytest.raises(SlotwiseError, match="cuts prompts to 512 tokens"):
        make_reward(intent="Spare nothing. " * 100)


@pytest.mark.parametrize(
    ("rejects", "named", "left"),
    [
        (["response_format"], True, {"max_tokens", "temperature"}),
        (["response_format"], False, {"max_tokens", "temperature"}),
        (["max_tokens", "temperature"], True, {"max_completion_tokens", "response_format"}),
        (["max_tokens", "max_completion_tokens"], False, {"temperature"}),
    ],
)
def test_a_field_that_the_server_rejects_is_left_out_from_then_on(rejects, named, left, judge, make_reward):
    judge.rejects, judge.names_the_field = rejects, named
    reward = make_reward()
    calls = judge.calls
    assert len(reward.label(rows(5), LAYOUT)[0]) == 5 == judge.calls - calls
    assert set(judge.requests[-1][1]) - {"model", "messages"} == left


def test_extra_request_fields_are_sent_as_given_and_make_another_judge(judge, make_reward, monkeypatch):
    plain = make_reward()
    plain.label(rows(5), LAYOUT)
    plain.close()
    monkeypatch.setenv("SLOTWISE_LLM_REQUEST_FIELDS", '{"reasoning_effort": "low", "temperature": null}')
    fields = load_settings(Backends).llm_request_fields
    reward = make_reward(llm_request_fields=fields)
    reward.label(rows(5), LAYOUT)
    _, body = judge.requests[-1]
    assert body["reasoning_effort"] == "low" and "temperature" not in body
    assert reward.figures()["llm_store_hits_total"] == 0
    judge.rejects = ["reasoning_effort"]
    with pytest.raises(SlotwiseError, match="Unsupported parameter: 'reasoning_effort'"):
        make_reward(llm_request_fields=fields)


def test_a_server_that_ignores_the_name_does_not_get_another_models_labels(judge, make_reward):
    for served, hits in (("one.gguf", 0), ("other.gguf", 0), ("one.gguf", 5)):
        judge.served_model = served
        reward = make_reward()
        reward.label(rows(5), LAYOUT)
        assert reward.figures()["llm_store_hits_total"] == hits
        reward.close()


def test_a_model_that_is_swapped_during_a_run_is_a_fault(judge, make_reward):
    reward = make_reward()
    judge.served_model = "other.gguf"
    assert len(reward.label(rows(5), LAYOUT)[0]) == 0
    assert "changed from 'mathstral' to 'other.gguf'" in reward.fault


def test_the_key_goes_to_its_endpoint_and_no_other_credential_does(judge, make_reward, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: ambient\nX-Token: ambient")
    make_reward()
    assert "authorization" not in judge.requests[-1][0]
    make_reward(llm_api_key=KEY)
    assert judge.requests[-1][0]["authorization"] == f"Bearer {KEY}"
    assert "ambient" not in str(judge.requests)


def test_neither_a_redirect_nor_a_proxy_variable_takes_the_key_elsewhere(judge, make_reward, monkeypatch):
    with ScriptedJudge() as other:
        monkeypatch.setenv("http_proxy", other.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        judge.behaviour, judge.redirect_to = "redirect", other.url
        with pytest.raises(SlotwiseError, match="HTTP 307") as refusal:
            make_reward(llm_api_key=KEY)
    assert other.calls == 0
    assert "Bearer ***" in str(refusal.value) and KEY not in str(refusal.value)


def test_a_key_that_the_server_repeats_reaches_no_log_error_figure_or_file(judge, make_reward, tmp_path, caplog):
    caplog.set_level("DEBUG")
    judge.served_model = f"model-for-{KEY}"
    reward = make_reward("llm", llm_api_key=KEY)
    reward.label(rows(64), LAYOUT)
    judge.behaviour = "bad-key"
    reward.label(rows(2000), LAYOUT)
    assert "refused access" in reward.fault
    files = [path.read_bytes() for path in tmp_path.iterdir()]
    assert any(b"model-for-***" in data for data in files)
    state = [array.tobytes() for array in reward.state().values()]
    assert KEY not in str([reward.fault, reward.figures(), caplog.text, files, state])
