import re

from support.experiments import in_a_process, rows


def test_the_demo_drives_a_service_beside_the_baselines_and_ends_by_pointing_to_its_report(tmp_path):
    said = in_a_process("demo", "--seconds=1", "--out", tmp_path).stdout
    assert said.strip().endswith((tmp_path / "report.html").as_uri())
    assert "dqn, over gRPC" in (tmp_path / "report.html").read_text("utf-8")
    slots = int(re.search(r"([\d,]+) decisions over gRPC", said)[1].replace(",", ""))
    assert sum(map(float, re.findall(r"slotwise_decisions_total\S+ (\S+)", said))) == slots
    runs = rows(tmp_path / "runs.csv", part="total", unit="", figure="sla_violations")
    missed = {run["policy"].partition(":")[0]: float(run["value"]) for run in runs}
    assert list(missed) == ["dqn", "rule", "static", "none"]
    assert missed["dqn"] < missed["static"] < missed["none"]
