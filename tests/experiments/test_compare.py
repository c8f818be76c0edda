import base64
import json
import re
import shutil
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import pytest

from slotwise.cli.experiments.store import RUNS
from slotwise.cli.runs import run_in_process
from slotwise.controller.errors import SlotwiseError
from slotwise.controller.settings.backends import Backends
from slotwise.simulator.scenario import load_scenario
from support.browser import browse
from support.experiments import SLOTWISE, here, in_a_process, rows
from support.hosts import isolated
from support.judge import ScriptedJudge
from support.needs import need
from support.service import eventually

NAMES = ["<script>alert(1)</script>", "=1+1", '$\\bad$ 漢字 & "more"']
SLOTS = 4000
GRID = ("--policy=dqn,fixed", "--plane=spare", "--plane=out-of-band", "--seeds=2", f"--slots={SLOTS}")
SHEETS = ("summary.csv", "runs.csv", "history.csv")


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    path = tmp_path_factory.mktemp("scenario") / "<img src=x>.toml"
    traffic = "traffic = [{ users = 12, off_to_on = 0.05, on_to_off = 0.1 }]"
    slices = "".join(f"[[slices]]\nname = '{name}'\ndeadline_slots = 2\n{traffic}\n" for name in NAMES)
    path.write_text(f'problem = "slicing"\nblocks = 16\ncontrol_delay_slots = 3\n{slices}', encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def compared(scenario, tmp_path_factory):
    """The folder that a comparison on two cores wrote, and its output."""
    out = tmp_path_factory.mktemp("compared")
    return out, in_a_process("compare", scenario, *GRID, "--jobs=2", "--out", out)


def test_every_pairing_runs_on_every_seed_with_the_rule_beside_it(compared):
    out, done = compared
    found = rows(out / "runs.csv", part="total", unit="", figure="lost")
    arms = [("dqn", "spare"), ("dqn", "out-of-band"), ("fixed", "spare"), ("rule", "spare")]
    assert [(row["policy"], row["plane"], row["seed"]) for row in found] == [
        (*arm, seed) for arm in arms for seed in "01"
    ]
    assert "[8/8]" in done.stderr
    assert "±" in done.stdout and done.stdout.strip().endswith((out / "report.html").as_uri())


def test_a_workers_numbers_are_those_of_a_plain_run(compared, scenario):
    plain = run_in_process(load_scenario(str(scenario)).world(1), Backends(seed=1), SLOTS)["total"]
    found = rows(compared[0] / "runs.csv", policy="dqn", plane="spare", seed="1", part="total", unit="")
    assert plain["updates"] > 0
    assert {row["figure"]: float(row["value"]) for row in found} == {k: v for k, v in plain.items() if k != "slices"}


def test_the_interval_is_students_over_the_seeds(compared):
    where = {"policy": "rule", "part": "total", "unit": "", "figure": "lost"}
    first, second = (float(row["value"]) for row in rows(compared[0] / "runs.csv", **where))
    (mean,) = rows(compared[0] / "summary.csv", **where)
    # With one degree of freedom, t is 12.706.
    margin = 12.706 * abs(first - second) / 2
    assert margin > 0
    expected = [(first + second) / 2 + sign * margin for sign in (-1, 0, 1)]
    assert [float(mean[name]) for name in ("low", "mean", "high")] == pytest.approx(expected, abs=margin / 1000)


def test_names_stay_text_in_a_spreadsheet(compared):
    for sheet in SHEETS[:2]:
        assert {row["unit"] for row in rows(compared[0] / sheet)} == {"", NAMES[0], "'=1+1", NAMES[2]}


def test_the_report_is_whole_in_a_browser_and_names_stay_text(compared):
    report = compared[0] / "report.html"
    (seen,) = browse(report)
    assert seen["headings"] == [
        "Last quarter",
        "Over time",
        "The slices, in the last quarter",
        "Whole run",
    ]
    assert all(name in seen["text"] for name in (*NAMES, "<img src=x>"))
    assert len(seen["images"]) == 2
    plot = ElementTree.fromstring(base64.b64decode(re.findall(r"base64,([^\"]+)", report.read_text("utf-8"))[1]))
    assert set(NAMES) <= {(each.text or "").rpartition(": ")[0] for each in plot.iter()}


def test_only_missing_and_damaged_runs_are_made_again(compared, scenario, tmp_path):
    out = shutil.copytree(compared[0], tmp_path / "out")
    plain = [
        path for path in (out / RUNS).glob("*.json") if json.loads(path.read_text())["summary"]["policy"] == "rule"
    ]
    plain[0].unlink()
    plain[1].write_text(plain[1].read_text()[:100])
    assert "6 found" in here("compare", scenario, *GRID, "--out", out).stderr
    assert all((out / name).read_bytes() == (compared[0] / name).read_bytes() for name in (*SHEETS, "report.html"))


def test_a_ray_cluster_gives_the_same_numbers_as_local_cores(compared, scenario, tmp_path):
    ray = find_spec("ray") and Path(sys.executable).with_name("ray")
    need(ray, "needs the ray extra")
    # A short path, since Ray puts sockets in it.
    with TemporaryDirectory(dir="/tmp") as home:
        # Without this file Ray asks cloud metadata addresses where it runs, even with its statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        # The second keeps Ray on loopback, where it would otherwise look for its address on the route to 8.8.8.8.
        settings = ["RAY_USAGE_STATS_ENABLED=0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0", f"HOME={home}"]
        start = (
            f"{ray} get-auth-token --generate >/dev/null && "
            f"{ray} start --head --node-ip-address=127.0.0.1 --port=6379 --num-cpus=2 --num-gpus=0 "
            f"--include-dashboard=false --disable-usage-stats --object-store-memory=100000000 --temp-dir={home}/r"
        )
        compare = [*SLOTWISE, "compare", scenario, *GRID, "--ray=127.0.0.1:6379", "--out", tmp_path]
        command = isolated("env", *settings, "sh", "-c", f'{start} && "$@"', "sh", *compare)
        done = subprocess.run(command, capture_output=True, text=True, timeout=220)
        assert done.returncode == 0, done.stdout + done.stderr
        logs = [path.read_text() for path in Path(home).glob("r/session_2*/logs/worker-*")]
    assert "8 to make" in done.stderr
    assert sum("PoolActor" in log for log in logs) >= 2
    assert all((tmp_path / name).read_bytes() == (compared[0] / name).read_bytes() for name in SHEETS)


def test_a_ray_address_where_nothing_listens_is_refused_at_once(tmp_path):
    need(find_spec("ray"), "needs the ray extra")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for address, reason in ((f"127.0.0.1:{unused.getsockname()[1]}", "refused"), ("local", "must be HOST:PORT")):
            with pytest.raises(SlotwiseError, match=f"can't join the Ray cluster at {address}: .*{reason}"):
                here("compare", "slicing-stale", "--slots=10", "--ray", address, "--out", tmp_path)


def test_sigterm_ends_the_workers_and_keeps_the_finished_runs(tmp_path):
    command = [*SLOTWISE, "compare", "slicing-stale", "--policy=rule", "--seeds=1000", "--slots=2000", "--jobs=2"]
    with subprocess.Popen([*command, "--out", tmp_path], stderr=subprocess.PIPE, text=True) as process:
        eventually(lambda: list(tmp_path.glob(f"{RUNS}/*.json")))
        process.terminate()
        # The workers hold the pipe too, so this returns only once they have all gone.
        said = process.communicate(timeout=60)[1]
    assert "the same command goes on from there" in said and "Traceback" not in said
    assert process.returncode == 1 and list(tmp_path.glob(f"{RUNS}/*.json"))


def test_rewards_are_compared_on_an_edge_node_and_the_key_is_never_stored(tmp_path, monkeypatch):
    with ScriptedJudge() as judge:
        monkeypatch.setenv("SLOTWISE_LLM_API_KEY", "a-key-that-must-stay-secret")
        flags = ("--reward=formula,llm", "--llm-url", judge.url, "--seeds=1", "--slots=600", "--out", tmp_path)
        done = here("compare", "edge-paper", *flags)
        found = rows(tmp_path / "summary.csv", policy="sac", part="total", figure="llm_calls")
        assert {row["reward"]: float(row["mean"]) for row in found} == {"formula": 0, "llm": judge.calls}
    assert "LLM calls" in done.stdout and judge.calls
    assert not any(b"stay-secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_judge_that_fails_is_named_with_its_run(tmp_path):
    with (
        ScriptedJudge("unknown-model") as judge,
        pytest.raises(SlotwiseError, match=r"sac, spare, llm, seed 0: .*mathstral"),
    ):
        here("compare", "edge-paper", "--reward=llm", "--llm-url", judge.url, "--slots=600", "--out", tmp_path)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--policy=sac"], "is for the edge problem"),
        (["--plane=static:99"], "K from 1 to"),
        (["--reward=formual"], "not among the rewards"),
        (["--reward=llm"], "need --llm-url"),
        (["--seeds=9999"], "the limit is 2,000"),
        (["--plane", ",".join(f"static:{blocks}" for blocks in range(70))], "at most 64"),
        (["--trace=missing.csv"], "one --trace for each slice"),
    ],
)
def test_a_bad_choice_is_refused_before_anything_is_run_or_written(tmp_path, flags, reason):
    with pytest.raises(SlotwiseError, match=reason):
        here("compare", "slicing-stale", *flags, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_trace_replaces_the_demand_and_a_changed_one_is_run_anew(tmp_path):
    trace, demands = tmp_path / "usage.csv", []
    for share in (0.2, 0.45):
        trace.write_text("cpu,memory,bandwidth\n" + f"{share},0.1,0.1\n" * 50)
        here("compare", "edge-paper", "--policy=rule", "--seeds=1", "--slots=50", "--trace", trace, "--out", tmp_path)
        demands += rows(tmp_path / "runs.csv", part="total", unit="cpu", figure="demand")
    assert [float(row["value"]) for row in demands] == pytest.approx([0.2, 0.45])
    assert "usage.csv" in (tmp_path / "report.html").read_text("utf-8")
