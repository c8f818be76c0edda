"""The entry point of the problem `quota`."""

from slotwise.controller.core.problem import ProblemType
from slotwise.controller.problems.quota.spec import QuotaAllocation, QuotaReport, QuotaSpec

HERE = "slotwise.controller.problems.quota"

QUOTA = ProblemType(
    QuotaSpec,
    QuotaReport,
    QuotaAllocation,
    problem=f"{HERE}.problem:QuotaProblem",
    scenario="slotwise.simulator.quota.scenario:QuotaScenario",
    default_policy="dqn",
    encodings={name: f"{HERE}.encodings:{name.title()}" for name in ("shares", "bids", "levels")},
    default_scenario="quota-sla",
    episode_slots=3000,
    wording=f"{HERE}.wording",
    diagnose=f"{HERE}.diagnosis:diagnose",
    results={
        "sla_violations": "weighted share of SLA windows missed",
        "best_effort_mbps": "best effort, Mbit/s",
        "served_mbps": "all slices, Mbit/s",
    },
    breakdown={"sla_violations": "share of SLA windows missed"},
    compared=("sla_violations", "best_effort_mbps"),
    metrics={
        "has_sla": "1 if the slice has an SLA, 0 for best effort.",
        "sla_met": "1 if each of the slice's SLAs was kept in its latest window, as reported or estimated.",
        "sla_given_up": "1 while an SLA of the slice is given up, since not all can be kept.",
        "sla_missing_blocks": "How many more blocks would keep the SLA that is given up.",
        "sla_windows_total": "SLA windows that have ended.",
        "sla_missed_windows_total": "SLA windows that were missed, as reported or estimated.",
        "need_share": "The share of the cell at which the slice has an even chance of keeping its SLAs.",
        "min_share": "The slice's minimum share in the latest decision.",
        "max_share": "The slice's maximum share in the latest decision.",
        "backlog_bytes": "The slice's queue at its last report.",
        "served_bytes_total": "Bytes that the slice sent.",
    },
)
