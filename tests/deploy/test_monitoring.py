"""A real Prometheus scrapes a live service with every problem. The LLM is the scripted judge, a test double."""

import json
import math
import re
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from string import Template
from urllib.parse import urlencode

import pytest
import yaml

from slotwise.cli.remote_runs import RemoteDriver
from slotwise.controller.client.client import Client
from slotwise.simulator.loop import simulate
from slotwise.simulator.scenario import load_scenario
from support.judge import ScriptedJudge
from support.needs import ROOT, program
from support.service import eventually, launch

GRAFANA, PROMETHEUS = ROOT / "deploy/grafana", ROOT / "deploy/prometheus"
BOARDS = {path.name: json.loads(path.read_text()) for path in sorted(GRAFANA.glob("dashboards/*.json"))}
CELLS = ("slicing-stale", "edge-rightsizing", "quota-sla")
ALL = {"instance": ".+", "cell": ".+", "__rate_interval": "5m"}


def queries(board):
    return [(panel["title"], target["expr"]) for panel in board["panels"] for target in panel.get("targets", ())]


def filled(query, **variables):
    return Template(query).substitute(ALL | variables)


class Prometheus:
    def __init__(self, address):
        self.address = address

    def api(self, path, **parameters):
        with closing(HTTPConnection(self.address, timeout=60)) as connection:
            connection.request("GET", f"/api/v1/{path}?{urlencode(parameters)}")
            answer = json.load(connection.getresponse())
        assert answer["status"] == "success", (parameters, answer)
        return answer["data"]

    def series(self, query, **variables):
        """The labels of each series that has a number."""
        found = self.api("query", query=filled(query, **variables))["result"]
        return [each["metric"] for each in found if math.isfinite(float(each["value"][1]))]

    def unknown_metrics(self, query):
        return set(re.findall(r"\b(?:slotwise|process)_\w+", query)) - set(self.api("label/__name__/values"))

    def empty(self, named_queries):
        """A missing metric counts even where `or` or `unless` would hide it."""
        return [name for name, query in named_queries if self.unknown_metrics(query) or not self.series(query)]


def drive(address, scenario, stopping):
    def rest(_):
        if stopping.wait(0.2):
            raise InterruptedError

    world = load_scenario(scenario).world(0)
    with Client(address) as client, suppress(InterruptedError):
        simulate(world, RemoteDriver(client, world.spec, realtime=False), 400_000, rest, points=10_000)


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    folder, stopping = tmp_path_factory.mktemp("monitoring"), threading.Event()
    with ExitStack() as stack:
        judge = stack.enter_context(ScriptedJudge())
        service = stack.enter_context(launch(folder / "state", "--reward=llm", "--llm-url", judge.url))
        config = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config["rule_files"] = [str(PROMETHEUS / name) for name in config["rule_files"]]
        config["scrape_configs"][0]["static_configs"] = [{"targets": [service.http]}]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        flags = ("--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0")
        log = folder / "log"
        process = subprocess.Popen(
            [program("prometheus"), *flags], cwd=folder, stderr=stack.enter_context(log.open("w"))
        )
        stack.callback(process.wait)
        stack.callback(process.kill)
        # Prometheus takes five seconds to find its target. The judge's first calls should come after that.
        eventually(lambda: "ready to receive web requests" in log.read_text())
        prometheus = Prometheus(re.search(r'Listening on" .*address=(\S+)', log.read_text())[1])
        eventually(lambda: prometheus.series("slotwise_cells"), pause=0.2)
        for scenario in CELLS:
            driver = threading.Thread(target=drive, args=(service.address, scenario, stopping), daemon=True)
            driver.start()
            stack.callback(driver.join)
        stack.callback(stopping.set)
        eventually(lambda: prometheus.series("increase(slotwise_llm_calls_total[5m]) > 0"), 180, pause=0.5)
        yield service, prometheus


@pytest.mark.parametrize("board", BOARDS)
def test_every_dashboard_query_returns_data(live, board):
    due, every = time.monotonic() + 30, queries(BOARDS[board])
    while (empty := live[1].empty(every)) and time.monotonic() < due:
        time.sleep(1)
    assert len(every) > 10 and empty == []


def test_a_query_on_a_metric_that_does_not_exist_fails_that_test(live):
    wrong = [("misspelt", "slotwise_decision_total"), ("hidden", "slotwise_cells or slotwise_cels")]
    wrong += [("no such label", 'slotwise_cell_info{node="x"}'), ("no number", "slotwise_cells * 0 / 0")]
    assert live[1].empty([*wrong, ("right", "slotwise_cells")]) == [name for name, _ in wrong]


def test_the_variables_list_the_cells_and_choosing_one_hides_the_other(live):
    service, prometheus = live
    listed = {}
    for variable in BOARDS["cells.json"]["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        listed[variable["name"]] = {labels[label] for labels in prometheus.series(series)}
    assert listed == {"instance": {service.http}, "cell": set(CELLS)}
    for cell in CELLS:
        found = [labels for _, query in queries(BOARDS["cells.json"]) for labels in prometheus.series(query, cell=cell)]
        assert {labels[name] for labels in found for name in ("cell", "group") if name in labels} == {cell}


def test_the_alerts_use_metrics_that_exist_and_evaluate_on_the_live_service(live):
    prometheus = live[1]
    (group,) = prometheus.api("rules")["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    assert [prometheus.unknown_metrics(rule["query"]) for rule in group["rules"]] == [set()] * len(group["rules"])


def test_promtool_passes_the_live_metrics(live):
    scrape = live[0].get("/metrics")[1]
    done = subprocess.run([program("promtool"), "check", "metrics"], input=scrape, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_judge_that_fails_its_test_is_shown_among_many_that_pass(tmp_path):
    (query,) = [query for _, query in queries(BOARDS["cells.json"]) if "llm_judge_trusted" in query]
    series = [
        {"series": f'slotwise_{name}{{instance="a",cell="{number}",group="{number}"}}', "values": str(value)}
        for number in range(20)
        for name, value in (("cell_info", 1), ("llm_judge_trusted", int(number != 7)))
    ]
    check = {"expr": f"min({filled(query)})", "exp_samples": [{"labels": "{}", "value": 0}]}
    path = tmp_path / "test.yml"
    path.write_text(
        yaml.safe_dump({"tests": [{"interval": "1m", "input_series": series, "promql_expr_test": [check]}]})
    )
    done = subprocess.run([program("promtool"), "test", "rules", path], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_committed_dashboards_are_what_grafanas_sdk_builds(tmp_path):
    subprocess.run([sys.executable, "-B", GRAFANA / "generate.py", tmp_path], check=True)
    built = {path.name: json.loads(path.read_text()) for path in tmp_path.iterdir()}
    assert built == BOARDS, "run: python deploy/grafana/generate.py"
