"""Reads the service's counters at a scrape, from the scrape's own thread."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import PROCESS_COLLECTOR
from prometheus_client.metrics_core import HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from slotwise.controller.assembly import plane_for
from slotwise.controller.core.cell import Mode
from slotwise.controller.metrics.catalogue import HELP
from slotwise.controller.metrics.families import Families
from slotwise.controller.service.answers import BUCKETS_SECONDS
from slotwise.controller.service.cells import Cells
from slotwise.controller.service.decisions import PARTS, Decisions
from slotwise.controller.service.link import LearnerLink
from slotwise.controller.service.served import ServedCell
from slotwise.controller.settings.service import ServiceSettings
from slotwise.controller.storage.transition_log import TransitionLog

# What a policy shows before the learner has answered for it.
UNTRAINED = dict.fromkeys(
    (
        "learner_updates_total",
        "learner_rows_total",
        "learner_divergences_total",
        "learner_checkpoints_total",
        "learner_loss",
        "learner_replay_rows",
        "reward_fault",
    ),
    0.0,
)


@dataclass
class ServiceCollector:
    settings: ServiceSettings
    cells: Cells
    decisions: Decisions
    link: LearnerLink
    transitions: TransitionLog | None

    def collect(self) -> Iterator[Metric]:
        families, cells, link, answers = Families(), list(self.cells.open.values()), self.link, self.decisions.answers
        room, unlabelled = self.settings.max_labelled_units, 0
        for served in cells:
            self._add_cell(families, served)
            if len(served.cell.spec.unit_names) <= room:
                room -= len(served.cell.spec.unit_names)
                self._add_units(families, served)
            else:
                unlabelled += 1
        policies = {served.policy.group: served.policy.figures for served in cells if served.policy}
        # The LLM's counters are the whole learner's, and come with each policy.
        judge: dict[str, float] = {}
        # The three names that dashboards and probes rely on are there even with no cell.
        for group, figures in (policies or {"": {}}).items():
            labels = {"group": group} if group else {}
            for key, value in (UNTRAINED | figures).items():
                if key.startswith("llm_") and "_total" in key:
                    judge[key] = max(value, judge.get(key, 0))
                else:
                    families.add(key, labels, value)
            families.release_gil()
        if not cells:
            families.add("decisions_total", {}, 0)
            families.add("policy_version", {}, 0)

        faults = self.decisions.faults()
        for key, value in {
            f"build_info:release={self.decisions.release}": 1,
            "cells": len(cells),
            "cells_limit": self.settings.max_cells,
            "cells_expired_total": self.cells.expired,
            "cells_unlabelled": unlabelled,
            "streams": self.cells.streams,
            "unknown_cell_reports_total": answers.unknown_cell_reports,
            "transitions_dropped_total": self.transitions.dropped if self.transitions else 0,
            "learner_up": link.up,
            "learner_failures_total": link.failures,
            "learner_lost_sample_bytes_total": link.lost_sample_bytes,
            **judge,
            **{f"fault:part={part}": part in faults for part in PARTS},
        }.items():
            families.add(key, {}, value)
        yield from families
        bounds = [*map(floatToGoString, BUCKETS_SECONDS), "+Inf"]
        buckets = list(zip(bounds, accumulate(answers.bucket_counts[:])))
        yield HistogramMetricFamily("slotwise_decision_seconds", HELP["decision_seconds"], buckets, answers.seconds)
        families.release_gil()
        yield from PROCESS_COLLECTOR.collect()

    def _add_cell(self, families: Families, served: ServedCell) -> None:
        cell, labels = served.cell, {"cell": served.cell_id}
        experience, comparison = cell.experience, cell.safety
        runs = {"problem": cell.spec.problem, "policy": cell.policy_name, "plane": plane_for(cell.spec, self.settings)}
        families.add("cell_info", labels | runs | {"group": served.policy.group if served.policy else ""}, 1)
        figures = {
            **{f"cell_mode:mode={mode}": cell.mode is mode for mode in Mode},
            "cell_slot_seconds": cell.spec.slot_seconds,
            "cell_notices": len(cell.notices()),
            "cell_blocks": cell.problem.capacity.blocks,
            **{f"decisions_total:source={source.name.lower()}": count for source, count in cell.decisions.items()},
            "late_decisions_total": served.late,
            **{f"report_errors_total:cause={cause}": count for cause, count in served.errors.items()},
            "report_gaps_total": cell.gaps,
            "report_repeats_total": cell.repeats,
            "overridden_slots_total": cell.overridden,
            "policy_version": cell.policy_version,
            "policy_trusted": comparison.policy_trusted,
            "policy_fallbacks_total": comparison.fallbacks,
            "policy_failures_total": cell.policy_failures,
            "policy_weights_refused_total": served.refused_weights,
            "compared_qos_lost_total:by=policy": comparison.policy_qos_lost,
            "compared_qos_lost_total:by=rule": comparison.rule_qos_lost,
            "learning_granted_blocks_total": experience.granted_blocks,
            "learning_applied_blocks_total": experience.applied_blocks,
            "learning_sample_bytes_total": experience.forwarded_bytes,
            "learning_weight_bytes_total": cell.weight_bytes,
            "learning_qos_lost_total": experience.qos_lost,
            "experience_queue_samples": len(experience),
            "samples_forwarded_total": experience.forwarded,
            "samples_rejected_total": experience.rejected,
            "samples_dropped_total": experience.dropped,
            **{f"plane_{name}": value for name, value in cell.plane.progress().items()},
        }
        for key, value in figures.items():
            families.add(key, labels, value)
        families.release_gil()

    def _add_units(self, families: Families, served: ServedCell) -> None:
        problem, unit = served.cell.problem, served.codec.unit
        labels = [{"cell": served.cell_id, unit: name} for name in problem.spec.unit_names]
        for key, values in problem.figures().items():
            for each, value in zip(labels, values):
                families.add(f"{unit}_{key}", each, value)
            families.release_gil()
