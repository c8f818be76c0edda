"""The edge problem, as the core and the planes see it."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Final

from slotwise.controller.core.columns import Columns
from slotwise.controller.core.lists import total
from slotwise.controller.core.messages import Arrays, Budget, Floats, Proposal
from slotwise.controller.core.problem import Capacity
from slotwise.controller.errors import ReportError
from slotwise.controller.problems.edge import outcome
from slotwise.controller.problems.edge.forecast import Estimate, ForecastSettings
from slotwise.controller.problems.edge.history import History
from slotwise.controller.problems.edge.losses import Losses
from slotwise.controller.problems.edge.node import Node, covers, max_min_fair
from slotwise.controller.problems.edge.observation import MOST_NODES, EdgeObservation
from slotwise.controller.problems.edge.slo import HOPELESS_SLOTS, SloSettings
from slotwise.controller.problems.edge.spec import (
    BANDWIDTH,
    CPU,
    MEMORY,
    QUANTITIES,
    RESOURCES,
    SUMMED,
    EdgeAllocation,
    EdgeReport,
    EdgeSpec,
)

__all__ = ["Edge", "EdgeObservation"]

GRANTED_AT: Final[int] = outcome.GRANTED.start
DEMAND_AT: Final[int] = outcome.DEMAND.start
USUAL_AT: Final[int] = outcome.USUAL.start
RECOMMENDED: Final = ("recommended_cpu_cores", "recommended_memory_bytes")


class Edge:
    outcome_columns: ClassVar[tuple[str, ...]] = outcome.COLUMNS

    def __init__(
        self,
        spec: EdgeSpec,
        by_formula: bool = True,
        settings: ForecastSettings | None = None,
        slo_settings: SloSettings | None = None,
    ) -> None:
        """`by_formula` is False where another reward says what is good. Only starvation then counts as QoS lost."""
        self.spec = spec
        self.by_formula = by_formula
        self.node = node = Node(spec)
        self.units = [part.name for part in spec.services]
        self.blocks = spec.blocks
        self.capacity = Capacity(spec.blocks, node.floor_blocks, node.bps(1) * spec.slot_seconds / 8)
        # Kernels and Kubernetes set CPU no finer than this.
        self.resolution = 0.01
        self.history = History(spec, node, settings or ForecastSettings(), slo_settings or SloSettings())
        self._known = spec.reports_next_demand
        self._managed = [resource not in spec.unmanaged for resource in RESOURCES]
        count, has_slo = len(self.units), any(part.latency_slo_seconds for part in spec.services)
        lengths = {
            f"{kind}_{quantity}": count * (kind != "next" or self._known)
            for kind in ("applied", "demand", "next")
            for quantity in QUANTITIES
        }
        lengths |= {"latency_seconds": count * has_slo} | dict.fromkeys(RECOMMENDED, count * (not self._known))
        self._columns = Columns(lengths, optional=RECOMMENDED)
        self._losses = Losses(spec, by_formula)
        self._capacity = [float(amount) for amount in spec.capacity]
        self._blank_outcomes: list[list[float]] = node.blank_outcomes.tolist()
        self._latest: EdgeObservation | None = None
        self._asked = EdgeAllocation([0.0] * count, [0.0] * count, [0.0] * count)

    def check(self, given: Any) -> EdgeReport:
        if not isinstance(given, EdgeReport):
            raise ReportError("edge", "this is an edge cell, so it needs an edge report")
        report = self._columns.check(given)
        if not 0 <= report.learning_blocks <= self.blocks:
            raise ReportError("learning_blocks", f"must be from 0 to {self.blocks}; got {report.learning_blocks}")
        return report

    def observe(self, report: EdgeReport, in_flight: list[EdgeAllocation], follows: bool) -> EdgeObservation:
        """Decisions in flight and gaps change nothing."""
        applied = self.by_service(report.applied_cpu_cores, report.applied_memory_bytes, report.applied_bandwidth_bps)
        demand = self.by_service(report.demand_cpu_cores, report.demand_memory_bytes, report.demand_bandwidth_bps)
        if self._known:
            coming = self.by_service(report.next_cpu_cores, report.next_memory_bytes, report.next_bandwidth_bps)
            estimates = self.history.known(demand, coming)
        else:
            estimates = self.history.forecast(demand)
            _recommend(estimates, CPU, report.recommended_cpu_cores)
            _recommend(estimates, MEMORY, report.recommended_memory_bytes)
        for resource, managed in enumerate(self._managed):
            if not managed:
                for part in estimates[resource::3]:
                    part.wanted = part.needed = 0.0
        for index, slo in self.history.slos.items():
            slo.add(estimates[3 * index], applied[3 * index], float(report.latency_seconds[index]))
        self._latest = observation = EdgeObservation(applied, estimates, self.node.capacity)
        observation.qos_lost = self._losses.add(applied, estimates)
        return observation

    def by_service(self, cpu: Sequence[Any], memory: Sequence[Any], bandwidth: Sequence[Any]) -> list[float]:
        """Each service's three amounts in turn, with 0 for what is not managed."""
        amounts = [0.0] * (3 * len(self.units))
        for resource, column in enumerate([cpu, memory, bandwidth]):
            if self._managed[resource]:
                for index, amount in enumerate(column):
                    amounts[3 * index + resource] = float(amount)
        return amounts

    def rule(self, observation: EdgeObservation, blocks: int) -> Proposal[EdgeAllocation]:
        """The demand if it is known. Otherwise a forecast with headroom, and for memory its peaks."""
        return Proposal(self.divide(observation, [part.wanted for part in observation.estimates], blocks))

    def divide(self, observation: EdgeObservation, wanted: list[float], blocks: int) -> EdgeAllocation:
        """`wanted`, raised to floors and limits. On a full node headroom goes first, and the rest is max-min fair."""
        return self.node.divide(wanted, [part.needed for part in observation.estimates], blocks)

    def guard(self, allocation: EdgeAllocation, learning_blocks: int) -> EdgeAllocation:
        return self.node.guard(allocation, self.blocks - learning_blocks)

    def protect(self, observation: EdgeObservation, allocation: EdgeAllocation, blocks: int) -> EdgeAllocation:
        """A feasible allocation, with no less memory than was just used, as far as the node has room."""
        if self._known:
            return allocation
        node, used = self.node, [part.demand for part in observation.estimates[MEMORY::3]]
        least, asked = node.column(MEMORY, used, used, blocks), [float(amount) for amount in allocation.memory_bytes]
        if covers(asked, least):
            return allocation
        memory = max_min_fair(least, [max(one, other) for one, other in zip(asked, least)], node.room(MEMORY, blocks))
        return EdgeAllocation(allocation.cpu_cores, memory, allocation.bandwidth_bps)

    def commit(
        self, observation: EdgeObservation, proposal: Proposal[EdgeAllocation], budget: Budget, protect: bool
    ) -> tuple[EdgeAllocation, int]:
        """Only bandwidth that no service was given is spare. In a learning slot, the proposal is the rule's."""
        allocation, taken, node = proposal.allocation, budget.reserved, self.node
        if budget.most:
            asked = [float(bps) for bps in allocation.bandwidth_bps]
            spare = self.blocks - taken - max(node.blocks_for(total(asked)), node.floor_blocks)
            wanted = budget.take(spare)
            taken = min(taken + wanted, self.blocks - node.floor_blocks)
            if wanted > spare:
                needed = [part.needed for part in observation.estimates[BANDWIDTH::3]]
                squeezed = node.column(BANDWIDTH, asked, needed, self.blocks - taken)
                allocation = EdgeAllocation(allocation.cpu_cores, allocation.memory_bytes, squeezed)
        self._asked = self.protect(observation, allocation, self.blocks - taken) if protect else allocation
        return self._asked, taken

    def twin(self, observation: EdgeObservation, with_backlog: bool) -> tuple[Any, Any]:
        twin = EdgeTwin(self, self._losses.copy())
        return twin, twin

    def outcomes(self, after: EdgeObservation) -> list[list[float]]:
        """[service][outcome column] for the slot that was reported in `after`."""
        rows, capacity = [row[:] for row in self._blank_outcomes], self._capacity
        for index, part in enumerate(after.estimates):
            row, resource = rows[index // 3], index % 3
            row[GRANTED_AT + resource] = min(after.applied[index] / capacity[resource], MOST_NODES)
            row[DEMAND_AT + resource] = min(part.demand / capacity[resource], MOST_NODES)
            row[USUAL_AT + resource] = min(part.usual / capacity[resource], MOST_NODES)
        return rows

    def formula(self, outcomes: Floats) -> Floats:
        return outcome.formula(outcomes)

    def figures(self) -> Mapping[str, Sequence[float]]:
        latest, losses, nothing = self._latest, self._losses, [0.0] * (3 * len(self.units))
        levels = {
            "applied": latest.applied if latest else nothing,
            "demand": [part.demand for part in latest.estimates] if latest else nothing,
        }
        totals = {"demand": losses.demand, "shortfall": losses.shortfall, "waste": losses.waste}
        figures = {"shortfall_cost": self.spec.shortfall_costs}
        for index, (quantity, summed) in enumerate(zip(QUANTITIES, SUMMED)):
            seconds = self.spec.slot_seconds / (8 if index == BANDWIDTH else 1)
            figures[f"asked_{quantity}"] = list(getattr(self._asked, quantity))
            for name, amounts in levels.items():
                figures[f"{name}_{quantity}"] = amounts[index::3]
            for name, amounts in totals.items():
                figures[f"{name}_{summed}_total"] = [amount * seconds for amount in amounts[index::3]]
        return figures

    def notices(self) -> list[str]:
        return [
            f"{self.units[index]!r} misses its latency SLO with many times the CPU that it uses; CPU is not the cause"
            for index, slo in self.history.slos.items()
            if slo.hopeless_slots >= HOPELESS_SLOTS
        ]

    def memory(self) -> Arrays:
        return self.history.save()

    def recall(self, arrays: Arrays) -> None:
        self.history.restore(arrays)


def _recommend(estimates: list[Estimate], resource: int, sizes: Sequence[Any]) -> None:
    """A size that the demand has overtaken is out of date, so then it can only raise the rule's own."""
    for service, given in enumerate(sizes):
        part, size = estimates[3 * service + resource], float(given)
        if size:
            part.wanted = size if size >= part.demand else max(size, part.wanted)


class EdgeTwin:
    """Demand is the same whatever is allocated, so the twin borrows it, and its forecast, from the real node."""

    def __init__(self, problem: Edge, losses: Losses) -> None:
        self._problem, self._losses = problem, losses

    def step(self, slot: int, real: EdgeObservation, allocation: EdgeAllocation) -> EdgeObservation:
        applied = self._problem.by_service(allocation.cpu_cores, allocation.memory_bytes, allocation.bandwidth_bps)
        observation = EdgeObservation(applied, real.estimates, self._problem.node.capacity)
        observation.qos_lost = self._losses.add(applied, real.estimates)
        return observation

    def observe(self, stepped: EdgeObservation, in_flight: list[EdgeAllocation], follows: bool) -> EdgeObservation:
        return stepped

    def rule(self, observation: EdgeObservation, blocks: int) -> Proposal[EdgeAllocation]:
        return self._problem.rule(observation, blocks)

    def commit(
        self, observation: EdgeObservation, proposal: Proposal[EdgeAllocation], budget: Budget, protect: bool
    ) -> tuple[EdgeAllocation, int]:
        return self._problem.protect(observation, proposal.allocation, self._problem.blocks), 0
