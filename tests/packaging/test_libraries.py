"""A quick use of every library. `.ci/lowest` runs this file again with their lowest allowed versions."""

import json
import pkgutil
import subprocess
import sys
from importlib import import_module

from typer.main import get_command
from typer.testing import CliRunner

from slotwise.cli.main import build_app
from support.service import launch


def slotwise(*arguments):
    result = CliRunner().invoke(build_app(), [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_every_module_imports():
    packages = [import_module(f"slotwise.{name}") for name in ("controller", "backends", "simulator", "cli")]
    found = [each.name for top in packages for each in pkgutil.walk_packages(top.__path__, f"{top.__name__}.")]
    assert all(import_module(name) for name in found if not name.endswith("__main__"))


def test_every_command_has_help_and_a_wrong_flag_gets_no_traceback():
    for name in get_command(build_app()).commands:
        assert "Usage" in slotwise(name, "--help")
    wrong = subprocess.run([sys.executable, "-m", "slotwise.cli", "run", "--nonsense"], capture_output=True, text=True)
    assert wrong.returncode == 2 and "Traceback" not in wrong.stderr


def test_a_service_learns_is_scraped_and_its_log_is_exported(tmp_path):
    with launch(tmp_path, "--transition-log-megabytes", 1, "--local-socket", tmp_path / "socket") as service:
        service.wait_for("learner_ready")
        for address in (service.address, f"local:{tmp_path}/socket"):
            assert json.loads(slotwise("run", "slicing-stale", "--slots", 300, "--json", "--connect", address))["total"]
        assert "slicing-stale" in slotwise("status", "--connect", service.address)
        assert service.metric("slotwise_decisions_total") == 600
        assert service.stop() == 0
    assert "rows" in slotwise("export", "transitions", tmp_path / "all.parquet", "--state-dir", tmp_path)


def test_a_comparison_writes_its_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    slotwise("compare", "edge-paper", "--policy=bayes", "--slots=60", "--seeds=2", "--jobs=1")
    assert "<img" in (tmp_path / "results/edge-paper/report.html").read_text()
