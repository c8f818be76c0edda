"""The bundled slicing scenarios with their traffic replaced by the public traces of docs/traces.md."""

from pathlib import Path
from typing import Any

from slotwise.simulator.scenario import load_scenario


def traced_scenarios(folder: Path) -> dict[str, tuple[Any, list[Path]]]:
    video, call = folder / "tractor_embb_04_10.csv", folder / "tractor_urllc_05_18.csv"
    station = folder / "scope_multi4_1010123456004_metrics.csv"
    return {
        "slicing-paper, traces": (load_scenario("slicing-paper"), [video, call]),
        "slicing-stale, traces": (load_scenario("slicing-stale"), [video, station, call]),
    }
