"""A replay's results as plain data, which `--json` prints and the tables are made from."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from slotwise.backends.sizing.history import FEWEST_DAYS, SHARE, Service
from slotwise.cli.recommend.replay import Score, Sizing, Sizings

Summary = dict[str, Any]

FORMAT = 1
WEEK_DAYS = 7
NAMES = {"cpu": "CPU", "memory": "memory"}


def summarise(services: Sequence[Service], sizings: Sizings, notes: Sequence[str]) -> Summary:
    groups: dict[tuple[str, str], list[tuple[float, Sizing]]] = defaultdict(list)
    for service in services:
        for name, sizing in sizings.get(service.name, {}).items():
            groups[name, service.resources[name].unit].append((service.replicas, sizing))
    totals = [
        {"resource": name, "unit": unit, "replay": _replayed(groups[name, unit])} for name, unit in sorted(groups)
    ]
    return {
        "format": FORMAT,
        "verdict": _verdict(services, len(sizings), totals),
        "notes": list(notes),
        "totals": totals,
        "services": {each.name: _service(each, sizings) for each in services},
    }


def pooled(scores: Sequence[tuple[float, Score]]) -> dict[str, float]:
    """Of services with so many replicas each. Shortfall and waste are shares of the use."""
    size, use, shortfall, waste = (
        sum(replicas * getattr(score, field) for replicas, score in scores)
        for field in ("size", "use", "shortfall", "waste")
    )
    short = sum(score.short_steps for _, score in scores) / sum(score.steps for _, score in scores)
    return {"size": size, "short_steps": short, "shortfall": shortfall / (use or size), "waste": waste / (use or size)}


def amount(value: float | None, unit: str) -> str:
    if value is None:
        return "-"
    if unit == SHARE:
        return f"{value:.1%}"
    if unit == "cores":
        return f"{value * 1000:.0f}m" if abs(value) < 1 else f"{value:,.2f}"
    return f"{value / 2**20:,.0f} MiB" if abs(value) < 2**30 else f"{value / 2**30:,.2f} GiB"


def _replayed(members: Sequence[tuple[float, Sizing]]) -> dict[str, Any]:
    """By method. `saved` is against today's requests, over the services that have one."""
    figures: dict[str, Any] = {}
    for method in ("request", "vpa_fixed", "fixed", "vpa", "rule", "model"):
        if own := [(replicas, each.scores) for replicas, each in members if method in each.scores]:
            saved = [count * (each["request"].size - each[method].size) for count, each in own if "request" in each]
            scores = pooled([(count, each[method]) for count, each in own])
            figures[method] = {"services": len(own), **scores, "saved": sum(saved) if saved else None}
    return figures


def _service(service: Service, sizings: Sizings) -> dict[str, Any]:
    sized = sizings.get(service.name, {})
    found: dict[str, Any] = {"days": round(service.days, 3), "replicas": service.replicas}
    found |= {"too_short": service.too_short(), "notes": list(service.notes)}
    if sized and service.days < WEEK_DAYS:
        found["notes"].append("Its history is under a week, so a weekly peak may be missing.")
    for name, resource in service.resources.items():
        sizing = sized.get(name, Sizing())
        mean, peak = resource.sampled or (np.nanmean(resource.use, dtype=float), np.nanmax(resource.use))
        found[name] = {
            "unit": resource.unit,
            "mean": float(f"{mean:.10g}"),
            "peak": float(f"{peak:.10g}"),
            "request": resource.request,
            "limit": resource.limit,
            "recommended": sizing.sizes.get("fixed"),
            "vpa": sizing.sizes.get("vpa"),
            "next_step": {method: sizing.sizes[method] for method in ("rule", "model") if method in sizing.sizes},
            "replay": _replayed([(1.0, sizing)]),
        }
        if resource.held_by:
            found["notes"].append(f"No patch changes its {NAMES[name]}: {resource.held_by}.")
    return found


def _verdict(services: Sequence[Service], sized: int, totals: Sequence[dict[str, Any]]) -> str:
    if not sized:
        return f"The history is too short to size any service: each needs {FEWEST_DAYS} days, with times."
    amounts: list[str] = []
    risks: list[str] = []
    for total in totals:
        name, unit, fixed = NAMES[total["resource"]], total["unit"], total["replay"]["fixed"]
        saved = fixed["saved"]
        value = fixed["size"] if saved is None else abs(saved)
        how = "needed" if saved is None else "saved" if saved >= 0 else "added"
        if unit != SHARE:
            said = f"{value:,.2f} cores" if unit == "cores" else f"{amount(value, unit)} of memory"
            amounts.append(said if amounts and amounts[0].startswith(how) else f"{how} {said}")
        risks.append(f"of {name} in {fixed['short_steps']:.2%}" + " of steps" * (not risks))
    left = f"; {len(services) - sized:,} more had too short a history" * (sized < len(services))
    whose = "the service" if len(services) == 1 else f"{sized:,} service{'s' * (sized > 1)}"
    done = (f"{' and '.join(amounts)}, and " if amounts else "") + f"been short {' and '.join(risks)}"
    return f"On days that they had not seen, fixed sizes for {whose} would have {done}{left}."
