"""promtool's unit tests: each alert fires on its trouble, and is quiet on a near miss."""

import subprocess

import pytest
import yaml

from support.needs import ROOT, program

FOLDER = ROOT / "deploy/prometheus"
RULES = {rule["alert"]: rule for rule in yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"][0]["rules"]}
CELL, SLICE, SERVICE = 'cell="a"', 'cell="a",slice="s"', 'cell="a",service="s"'
DECISIONS = {f'decisions_total{{{CELL},source="policy"}}': 600, f'decisions_total{{{CELL},source="guard"}}': 400}
AMOUNTS = ("cpu_seconds", "memory_byte_seconds", "bandwidth_bytes")

# An alert, the series that it needs, one more series, a value of that on which it fires, and one on which it doesn't.
# A number is a gauge's level, or a counter's rise in a minute. A string is in promtool's notation.
CASES = [
    ("Down", {}, "up{}", 0, 1),
    ("Down", {}, "up{}", "1x60 stale", "1x30 0 1x60"),
    ("DecisionsLate", DECISIONS, f"late_decisions_total{{{CELL}}}", 12, 8),
    ("CellSilent", {f"cell_slot_seconds{{{CELL}}}": 0.001}, f"decisions_total{{{CELL}}}", 0, 1),
    ("CellSilent", {f"decisions_total{{{CELL}}}": 0}, f"cell_slot_seconds{{{CELL}}}", 1, 300),
    ("ReportsRefused", DECISIONS, f'report_errors_total{{{CELL},cause="invalid"}}', 12, 8),
    ("ReportsRefused", {f"decisions_total{{{CELL}}}": 0}, f'report_errors_total{{{CELL},cause="invalid"}}', 1, 0),
    ("DecisionsNotApplied", DECISIONS, f"overridden_slots_total{{{CELL}}}", 600, 400),
    ("SlaMissed", {f"slice_sla_windows_total{{{SLICE}}}": 100}, f"slice_sla_missed_windows_total{{{SLICE}}}", 6, 4),
    (
        "SlaMissed",
        {f"slice_sla_missed_windows_total{{{SLICE}}}": "0+1x90"},
        f"slice_sla_windows_total{{{SLICE}}}",
        1,
        60,
    ),
    ("SlaGivenUp", {}, f"slice_sla_given_up{{{SLICE}}}", 1, "0x86 1x3"),
    ("SliceLosing", {f"slice_served_bytes_total{{{SLICE}}}": 1000}, f"slice_lost_bytes_total{{{SLICE}}}", 12, 8),
    ("SliceLosing", {f"slice_served_bytes_total{{{SLICE}}}": 0}, f"slice_lost_bytes_total{{{SLICE}}}", 1, 0),
    *(
        (
            "ServiceShort",
            {f"service_demand_{amount}_total{{{SERVICE}}}": 100},
            f"service_shortfall_{amount}_total{{{SERVICE}}}",
            6,
            4,
        )
        for amount in AMOUNTS
    ),
    ("PolicyWorseThanRule", {}, f"policy_trusted{{{CELL}}}", 0, "1x80 0x10"),
    ("PolicyFailing", {}, f"policy_failures_total{{{CELL}}}", "0x85 1x5", "0x5 1x85"),
    ("PolicyFailing", {}, f"policy_weights_refused_total{{{CELL}}}", 1, 0),
    ("PolicyFailing", {}, 'learner_divergences_total{group="a"}', 1, 0),
    ("LearningCostly", {f"slice_qos_lost_total{{{SLICE}}}": 1000}, f"learning_qos_lost_total{{{CELL}}}", 600, 400),
    ("LearningCostly", {f"slice_qos_lost_total{{{SLICE}}}": 70}, f"learning_qos_lost_total{{{CELL}}}", 70, 50),
    ("LearnerAway", {}, 'fault{part="learner"}', 1, "0x88 1x2"),
    ("LearnerAway", {}, "learner_failures_total{}", 1, "0x80 1x10"),
    ("LearnerBehind", {f"samples_forwarded_total{{{CELL}}}": 100}, f"samples_dropped_total{{{CELL}}}", 12, 8),
    (
        "LearnerBehind",
        {f"samples_forwarded_total{{{CELL}}}": 100, f"samples_dropped_total{{{CELL}}}": 100},
        'fault{part="learner"}',
        0,
        1,
    ),
    ("RewardFault", {'fault{part="learner"}': 1}, 'fault{part="reward"}', 1, "0x85 1x5"),
    ("LlmFailing", {"llm_calls_total{}": 10}, 'llm_failures_total{cause="timeout"}', 3, 1),
    ("StorageFault", {'fault{part="reward"}': 1}, 'fault{part="storage"}', 1, 0),
    ("CellsNearLimit", {"cells_limit{}": 100}, "cells{}", 95, 85),
]


def unit_test(situations):
    """Each situation is on an instance of its own, since promtool takes long over each test."""
    series, checks = [], []
    for number, (alert, given, firing) in enumerate(situations):
        labels = f'job="slotwise",instance="{alert}-{number}",'
        for name, value in given.items():
            steady = f"0+{value}x90" if "_total" in name else f"{value}+0x90"
            full_name = (name if name == "up{}" else f"slotwise_{name}").replace("{", "{" + labels)
            series.append({"series": full_name, "values": value if isinstance(value, str) else steady})
        # An alert for a missing target has no instance.
        alerts = f'ALERTS{{alertname="Slotwise{alert}",alertstate="firing",instance=~"{alert}-{number}|"}}'
        expected = [{"labels": "{}", "value": firing}]
        checks.append({"expr": f"count({alerts}) or vector(0)", "eval_time": "90m", "exp_samples": expected})
    return {"interval": "1m", "input_series": series, "promql_expr_test": checks}


def promtool(*arguments):
    done = subprocess.run([program("promtool"), *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_promtool_passes_the_configuration_and_the_rules():
    promtool("check", "config", "--lint-fatal", FOLDER / "prometheus.yml")


def test_each_alert_fires_on_its_trouble_and_stays_quiet_on_a_near_miss(tmp_path):
    assert {f"Slotwise{case[0]}" for case in CASES} == set(RULES)
    situations = [
        (alert, given | {name: value}, firing)
        for alert, given, name, loud, quiet in CASES
        for value, firing in ((loud, 1), (quiet, 0))
    ]
    tests = [unit_test([each]) for each in situations if each[0] == "Down"]
    tests.append(unit_test([each for each in situations if each[0] != "Down"]))
    path = tmp_path / "tests.yml"
    path.write_text(yaml.safe_dump({"rule_files": [str(FOLDER / "alerts.yml")], "tests": tests}))
    promtool("test", "rules", path)


@pytest.mark.parametrize("name", RULES)
def test_each_alert_says_what_to_do(name):
    assert len(RULES[name]["annotations"]["description"].split()) > 20
