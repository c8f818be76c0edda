"""What the dashboards show. generate.py turns this into Grafana's JSON."""

from typing import NamedTuple


class Panel(NamedTuple):
    title: str
    unit: str
    description: str
    # PromQL by legend.
    queries: dict[str, str]
    # For a single figure: its colour from each value upwards. Without it, the panel is a time series.
    colours: dict[float | None, str] | None = None


HOST = 'instance=~"$instance"'
CELL = f'{HOST},cell=~"$cell"'


def now(metric: str, labels: str = CELL) -> str:
    return f"slotwise_{metric}{{{labels}}}"


def rate(metric: str, by: str = "", labels: str = CELL) -> str:
    return f"sum{f' by ({by}) ' if by else ''}(rate({now(metric, labels)}[$__rate_interval]))"


def worst(query: str) -> str:
    """A thousand cells would otherwise draw a thousand lines."""
    return f"topk(10, {query})"


def lowest(query: str) -> str:
    return f"bottomk(10, {query})"


def of_group(query: str) -> str:
    """The learner's metrics belong to a group of cells."""
    return f"{query} and on (instance, group) {now('cell_info')}"


def lost_share(by: str = "") -> str:
    lost = rate("slice_lost_bytes_total", by)
    # A quota cell's slices have served bytes, and no count of lost ones.
    served = f"rate({now('slice_served_bytes_total')}[$__rate_interval]) and {now('slice_lost_bytes_total')}"
    return f"{lost} / ({lost} + sum{f' by ({by}) ' if by else ''}({served}))"


def missed_share(by: str = "") -> str:
    return f"{rate('slice_sla_missed_windows_total', by)} / ({rate('slice_sla_windows_total', by)} > 0)"


def of_demand(gap: str) -> dict[str, str]:
    resources = {"CPU": "cpu_seconds", "memory": "memory_byte_seconds", "bandwidth": "bandwidth_bytes"}
    return {
        f"{{{{cell}}}} {{{{service}}}} {name}": worst(
            f"{rate(f'service_{gap}_{amount}_total', 'cell, service')} "
            f"/ {rate(f'service_demand_{amount}_total', 'cell, service')}"
        )
        for name, amount in resources.items()
    }


def late_share(by: str = "") -> str:
    return f"{rate('late_decisions_total', by)} / {rate('decisions_total', by)}"


def learning_share(by: str = "") -> str:
    blocks = f"{rate('decisions_total', 'instance, cell')} * on (instance, cell) {now('cell_blocks')}"
    return f"{rate('learning_applied_blocks_total', by)} / sum{f' by ({by}) ' if by else ''}({blocks})"


def decision_time(quantile: float, by: str = "le") -> str:
    return f"histogram_quantile({quantile}, {rate('decision_seconds_bucket', by, HOST)})"


def llm_rate(metric: str, by: str = "") -> str:
    """Controllers that share a learner each report its whole count, so these are never summed over instances."""
    return rate(f"llm_{metric}_total", f"instance, {by}" if by else "instance", HOST)


SLICE = "{{cell}} {{slice}}"

CELLS = {
    "At a glance": [
        Panel(
            "Late decisions",
            "percentunit",
            "The share that missed the caller's deadline.",
            {"late": late_share()},
            {None: "green", 0.005: "orange", 0.01: "red"},
        ),
        Panel(
            "SLA windows missed",
            "percentunit",
            "In all quota cells.",
            {"missed": missed_share()},
            {None: "green", 0.01: "orange", 0.05: "red"},
        ),
        Panel(
            "Slice traffic lost",
            "percentunit",
            "Lost bytes over lost and served ones, in all slicing cells.",
            {"lost": lost_share()},
            {None: "green", 0.001: "orange", 0.01: "red"},
        ),
        Panel(
            "Cells back on the rule",
            "none",
            "Cells in which the policy did worse than the rule, so that the safety monitor handed over.",
            {"cells": f"sum(1 - {now('policy_trusted')})"},
            {None: "green", 1: "orange"},
        ),
        Panel(
            "Blocks spent on learning",
            "percentunit",
            "Under the plane spare, these are blocks that users were not expected to need.",
            {"learning": learning_share()},
            {None: "blue"},
        ),
        Panel(
            "Faults",
            "none",
            "Of the learner, the reward or storage. Decisions go on; /healthz gives the reason.",
            {"faults": f"sum({now('fault', HOST)})"},
            {None: "green", 1: "red"},
        ),
    ],
    "1. Are decisions on time?": [
        Panel(
            "Late decisions",
            "percentunit",
            "As the caller counts them. In each such slot it used its fallback. The ten worst cells.",
            {"{{cell}}": worst(late_share("cell"))},
        ),
        Panel(
            "Time to decide",
            "s",
            "Inside the service, without the network. This covers all cells of the selected controllers.",
            {"median": decision_time(0.5), "p99": decision_time(0.99), "p99.9": decision_time(0.999)},
        ),
        Panel(
            "Trouble with reports",
            "cps",
            "Refused reports, jumps in slot numbers, and slots in which the decision was not what was applied.",
            {
                "refused: {{cause}}": rate("report_errors_total", "cause"),
                "gaps": rate("report_gaps_total"),
                "not applied": rate("overridden_slots_total"),
            },
        ),
    ],
    "2. Are SLAs kept? (quota cells)": [
        Panel(
            "SLA windows missed",
            "percentunit",
            "As reported, or as estimated where the cell reports no latency. The ten worst slices.",
            {SLICE: worst(missed_share("cell, slice"))},
        ),
        Panel(
            "Blocks missing",
            "short",
            "Above 0, an SLA of the slice is given up so that others can be kept. This many more blocks would keep it.",
            {SLICE: worst(now("slice_sla_missing_blocks"))},
        ),
        Panel(
            "Quota and need",
            "percentunit",
            "The slice's minimum share of the cell, and the share at which it has an even chance of keeping its SLAs.",
            {f"{SLICE} {kind}": worst(now(f"slice_{kind}_share")) for kind in ("min", "need")},
        ),
    ],
    "3. Are slices and services getting their QoS?": [
        Panel(
            "Slices: traffic lost",
            "percentunit",
            "Rejected by a full queue, or past the deadline. The ten worst.",
            {SLICE: worst(lost_share("cell, slice"))},
        ),
        Panel(
            "Slices: latency",
            "s",
            "The mean in the slot before each scrape. The ten worst.",
            {SLICE: worst(now("slice_latency_seconds"))},
        ),
        Panel("Slices: backlog", "bytes", "The ten longest queues.", {SLICE: worst(now("slice_backlog_bytes"))}),
        Panel(
            "Slices: blocks a second",
            "short",
            "Decided and really applied. They differ when the cell overrides decisions.",
            {
                f"{SLICE} {kind}": worst(rate(f"slice_{kind}_blocks_total", "cell, slice"))
                for kind in ("asked", "applied")
            },
        ),
        Panel("Edge services: shortfall", "percentunit", "Demand not met, over demand.", of_demand("shortfall")),
        Panel("Edge services: waste", "percentunit", "Allocation beyond demand, over demand.", of_demand("waste")),
    ],
    "4. Is the policy better than the rule?": [
        Panel(
            "QoS lost on the same demand",
            "short",
            "Whichever of the two is not in charge runs in a model of the cell. Lower is better. Both lines fall "
            "to 0 while the comparison pauses.",
            {"{{by}}": rate("compared_qos_lost_total", "by")},
        ),
        Panel(
            "Who decides",
            "cps",
            "guard means that the rule stood in, or that an allocation was corrected.",
            {"{{source}}": rate("decisions_total", "source")},
        ),
        Panel(
            "Returns to the rule",
            "none",
            "In the last ten minutes, with the times that the policy failed or its weights were refused.",
            {
                name: f"sum(increase({now(f'policy_{metric}_total')}[10m]))"
                for name, metric in (
                    ("returns", "fallbacks"),
                    ("failures", "failures"),
                    ("refused weights", "weights_refused"),
                )
            },
        ),
    ],
    "5. What does learning cost?": [
        Panel(
            "Blocks spent on learning",
            "percentunit",
            "Of all the cell's blocks. The ten highest.",
            {"{{cell}}": worst(learning_share("cell"))},
        ),
        Panel(
            "QoS lost to learning",
            "short",
            "Weighted QoS a second. An upper estimate.",
            {"{{cell}}": worst(rate("learning_qos_lost_total", "cell"))},
        ),
        Panel(
            "Learning traffic",
            "Bps",
            "Between the cells and the learner.",
            {"samples up": rate("learning_sample_bytes_total"), "weights down": rate("learning_weight_bytes_total")},
        ),
        Panel(
            "Samples",
            "cps",
            "Rejected ones cost nothing. Dropped ones were paid for, and the learner could not take them.",
            {kind: rate(f"samples_{kind}_total") for kind in ("forwarded", "rejected", "dropped")},
        ),
        Panel(
            "Learner updates",
            "cps",
            "Of the policies that the selected cells use.",
            {"{{group}}": worst(of_group(rate("learner_updates_total", "instance, group", HOST)))},
        ),
        Panel(
            "Policy version",
            "none",
            "It rises while new weights arrive. The ten lowest.",
            {"{{cell}}": lowest(now("policy_version"))},
        ),
    ],
    "6. Is the LLM healthy? (empty with the formula reward)": [
        Panel(
            "The judge's test",
            "none",
            "How well it ranks states whose order is known, and 1 while it is trusted. If it is not, training stops.",
            {
                f"{{{{group}}}} {name}": lowest(of_group(now(f"llm_judge_{name}", HOST)))
                for name in ("agreement", "trusted")
            },
        ),
        Panel(
            "Calls",
            "cps",
            "A label from the store takes no call.",
            {"{{instance}} calls": llm_rate("calls"), "{{instance}} from the store": llm_rate("store_hits")},
        ),
        Panel(
            "Failures",
            "cps",
            "A failed call gives no label. It is never scored 0.",
            {"{{cause}}": f"max by (cause) ({llm_rate('failures', 'cause')})"},
        ),
        Panel(
            "Time for a call",
            "s",
            "The mean, with waits that ended in a failure.",
            {"{{instance}}": f"{llm_rate('latency_seconds')} / {llm_rate('calls')}"},
        ),
        Panel("Tokens", "cps", "Read and written.", {"{{instance}} {{kind}}": llm_rate("tokens", "kind")}),
        Panel(
            "Reward model's error",
            "none",
            "On labels that it was not fitted to.",
            {"{{group}}": worst(of_group(now("reward_model_error", HOST)))},
        ),
    ],
}

PROCESS = f'job="slotwise",{HOST}'
INSTANCE = "{{instance}}"

CONTROLLERS = {
    "Is there room?": [
        Panel(
            "CPU",
            "percentunit",
            "A controller decides on one core. Near 100%, move cells to another. Its own learner is not counted.",
            {INSTANCE: f"rate(process_cpu_seconds_total{{{PROCESS}}}[$__rate_interval])"},
        ),
        Panel("Memory", "bytes", "Resident.", {INSTANCE: f"process_resident_memory_bytes{{{PROCESS}}}"}),
        Panel(
            "Cells, of the limit",
            "percentunit",
            "At max_cells, new cells are refused.",
            {INSTANCE: f"{now('cells', HOST)} / {now('cells_limit', HOST)}"},
        ),
        Panel("Decisions", "cps", "For all cells.", {INSTANCE: rate("decisions_total", "instance", HOST)}),
        Panel("Time to decide, p99", "s", "Inside the service.", {INSTANCE: decision_time(0.99, "instance, le")}),
        Panel("Streams", "none", "Open streams, over gRPC or the local socket.", {INSTANCE: now("streams", HOST)}),
    ],
    "Is every part well?": [
        Panel("Answers scrapes", "none", "1 if so.", {INSTANCE: f"up{{{PROCESS}}}"}),
        Panel("Faults", "none", "/healthz gives the reason.", {"{{instance}} {{part}}": now("fault", HOST)}),
        Panel(
            "The learner",
            "none",
            "In the last ten minutes.",
            {
                f"{{{{instance}}}} {name}": f"sum by (instance) (increase({now(f'learner_{name}_total', HOST)}[10m]))"
                for name in ("checkpoints", "failures", "divergences")
            },
        ),
    ],
}
