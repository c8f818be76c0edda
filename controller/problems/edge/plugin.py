"""The entry point of the problem `edge`."""

from slotwise.controller.core.problem import ProblemType
from slotwise.controller.problems.edge.spec import QUANTITIES, SUMMED, EdgeAllocation, EdgeReport, EdgeSpec

HERE = "slotwise.controller.problems.edge"
WORDS = ("CPU", "memory", "bandwidth")
LEVELS = {"asked": "got in the last decision", "applied": "last had", "demand": "last wanted"}
TOTALS = {"demand": "wanted", "shortfall": "lacked", "waste": "had and did not want"}

EDGE = ProblemType(
    EdgeSpec,
    EdgeReport,
    EdgeAllocation,
    problem=f"{HERE}.problem:Edge",
    scenario="slotwise.simulator.edge:EdgeScenario",
    default_policy="sac",
    encodings={name: f"{HERE}.encodings:{name.title()}" for name in ("relative", "absolute", "paper")}
    | {"headroom": f"{HERE}.headroom:Headroom"},
    default_scenario="edge-paper",
    episode_slots=1024,
    wording=f"{HERE}.wording",
    diagnose=f"{HERE}.diagnosis:diagnose",
    results={
        "shortfall": "shortfall (share of demand)",
        "waste": "waste (share of demand)",
        "violations": "steps outside the limits (share)",
        "reward": "formula reward",
    },
    breakdown={"shortfall": "shortfall", "waste": "waste"},
    compared=("reward", "shortfall", "waste", "violations"),
    metrics={
        "shortfall_cost": "What a unit of the service's unmet demand costs, where a wasted unit costs 1.",
        **{
            f"{level}_{quantity}": f"The {words} that the service {verb}."
            for level, verb in LEVELS.items()
            for quantity, words in zip(QUANTITIES, WORDS)
        },
        **{
            f"{total}_{amount}_total": f"The {words} that the service {verb}, over time."
            for total, verb in TOTALS.items()
            for amount, words in zip(SUMMED, WORDS)
        },
    },
)
