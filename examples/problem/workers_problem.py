"""A toy problem: workers among pools of jobs. A worker does one job a slot, and every job that waits is a loss."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
from pydantic import BaseModel

from slotwise.controller import Capacity, CellSpec, Columns, Problem, ProblemType, Proposal, apportion


class Pool(BaseModel):
    name: str
    jobs_a_slot: float


class WorkersSpec(CellSpec):
    problem: ClassVar[str] = "workers"
    unit: ClassVar[str] = "pool"
    learning_out_of_band: bool = True
    workers: int
    pools: tuple[Pool, ...]

    def world(self, seed, traces=()):
        """The description serves as the scenario too."""
        return Simulation(self, seed)


@dataclass
class WorkersReport:
    slot: int
    applied_workers: list[int]
    waiting_jobs: list[float]
    learning_blocks: int = 0


class Workers(Problem):
    outcome_columns = ("waiting_jobs",)
    spec = capacity = None

    def __init__(self, spec, by_formula):
        self.spec, self.capacity = spec, Capacity(spec.workers, 0, 1000)
        self.columns = Columns(dict.fromkeys(("applied_workers", "waiting_jobs"), len(spec.pools)), "applied_workers")

    def check(self, report):
        return self.columns.check(report)

    def observe(self, report, in_flight, follows):
        waiting = report.waiting_jobs
        return SimpleNamespace(waiting=waiting, qos_lost=sum(waiting), qos_offered=self.spec.workers)

    def rule(self, observation, blocks):
        jobs = [waiting + pool.jobs_a_slot for waiting, pool in zip(observation.waiting, self.spec.pools)]
        return Proposal(apportion(blocks, jobs))

    def guard(self, allocation, learning_blocks):
        room = self.spec.workers - learning_blocks
        return allocation if sum(allocation) <= room else apportion(room, allocation)

    def formula(self, outcomes):
        return -outcomes[..., 0]


class Simulation:
    notes, natural_slots = ("Jobs are synthetic: Poisson arrivals.",), 10_000

    def __init__(self, spec, seed):
        self.spec, self.rng = spec, np.random.default_rng(seed)
        self.waiting, self.waited = np.zeros(len(spec.pools)), 0.0

    def fallback(self):
        return apportion(self.spec.workers, [1.0] * len(self.waiting))

    def step(self, slot, allocation, learning_blocks):
        arrivals = self.rng.poisson([pool.jobs_a_slot for pool in self.spec.pools])
        self.waiting = np.maximum(self.waiting + arrivals - allocation, 0)
        self.waited += float(self.waiting.sum())
        return WorkersReport(slot, allocation, self.waiting.tolist())

    def counts(self):
        return {"waited": self.waited}

    def figures(self, start, end, slots):
        return {"waiting_jobs": (end["waited"] - start["waited"]) / slots}


WORKERS = ProblemType(WorkersSpec, WorkersReport, None, Workers, scenario=WorkersSpec)
