"""The entry point of the problem `slicing`."""

from slotwise.controller.core.problem import ProblemType
from slotwise.controller.problems.slicing.spec import SlicingReport, SlicingSpec

HERE = "slotwise.controller.problems.slicing"

SLICING = ProblemType(
    SlicingSpec,
    SlicingReport,
    allocation=None,
    problem=f"{HERE}.problem:Slicing",
    scenario="slotwise.simulator.slicing:SlicingScenario",
    default_policy="dqn",
    encodings={
        "move": f"{HERE}.encodings:Move",
        "shares": f"{HERE}.encodings:Shares",
        "priority": f"{HERE}.priority:Priority",
    },
    default_scenario="slicing-paper",
    episode_slots=10_000,
    wording=f"{HERE}.wording",
    diagnose=f"{HERE}.diagnosis:diagnose",
    results={
        "offered": "packets offered",
        "served": "packets served",
        "lost": "packets lost",
        "queued": "packets queued at the end",
        "qos_loss": "weighted QoS lost",
        "lost_or_late_percent": "weighted % of packets lost or late",
    },
    breakdown={"lost": "packets lost"},
    compared=("lost_or_late_percent", "lost"),
    metrics={
        "asked_blocks_total": "Blocks that decisions gave to the slice.",
        "applied_blocks_total": "Blocks that the slice really had.",
        "served_bytes_total": "Bytes that the slice sent.",
        "lost_bytes_total": "Bytes that the slice lost, as reported or estimated.",
        "qos_lost_total": "Weighted QoS that the slice did not deliver.",
        "backlog_bytes": "The slice's queue at its last report.",
        "latency_seconds": "The slice's mean latency in its last slot, as reported or estimated.",
    },
)
