"""Synthetic demand for an edge service, as shares of its machine: [step, resource]."""

import math
from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from slotwise.controller.core.spec import Strict
from slotwise.controller.problems.edge.node import Shares

CHUNK_STEPS = 1024
DAY_SECONDS = 86_400

Share = Annotated[float, Field(ge=0, le=1)]


class Requests(Strict):
    """Each step is one request, drawn from a catalogue of machine types, as in the Azure Packing trace."""

    description: ClassVar[str] = "Azure-like requests"

    kind: Literal["requests"]
    # CPU, memory and bandwidth. The first two are near the medians of the Azure trace; the third is a guess.
    median: tuple[Share, Share, Share] = (0.05, 0.016, 0.025)
    types: int = Field(64, ge=1, le=100_000)

    def chunks(self, slot_seconds: float, rng: np.random.Generator) -> Iterator[Shares]:
        # A large type is large in everything, give or take.
        logs = rng.normal(0, 0.9, (self.types, 1)) + rng.normal(0, 0.4, (self.types, 3))
        catalogue = np.minimum(np.array(self.median) * np.exp(logs - np.median(logs, axis=0)), 1)
        popularity = rng.dirichlet(np.ones(self.types))
        while True:
            yield rng.choice(catalogue, CHUNK_STEPS, p=popularity)


class Usage(Strict):
    """A running service: a daily swing, slow drift, noise, a periodic job and random bursts, all as factors."""

    description: ClassVar[str] = "daily cycles with noise, jobs and bursts"

    kind: Literal["usage"]
    median: tuple[Share, Share, Share]
    # These three are in logarithms.
    daily_swing: float = Field(0.3, ge=0, le=5)
    drift: float = Field(0.15, ge=0, le=5)
    noise: float = Field(0.08, ge=0, le=5)
    job_every_seconds: float = Field(3600, gt=0)
    job_factor: float = Field(1, ge=1, le=1000)
    bursts_per_day: float = Field(0, ge=0, le=1e9)
    burst_seconds: float = Field(1200, gt=0)
    burst_factor: float = Field(3, ge=1, le=1000)

    def chunks(self, slot_seconds: float, rng: np.random.Generator) -> Iterator[Shares]:
        # Memory moves less than CPU, and bandwidth more.
        sensitivity = np.array([1, 0.4, 1.3])
        kept = math.exp(-slot_seconds / (DAY_SECONDS / 4))
        seconds, drift, burst = rng.uniform(0, DAY_SECONDS), 0.0, 0.0
        while True:
            logs = []
            for shock, chance, size in zip(rng.normal(size=CHUNK_STEPS), *rng.random((2, CHUNK_STEPS))):
                seconds += slot_seconds
                drift = kept * drift + math.sqrt(1 - kept**2) * self.drift * shock
                if burst:
                    burst *= chance > slot_seconds / self.burst_seconds
                elif chance < self.bursts_per_day * slot_seconds / DAY_SECONDS:
                    burst = (0.5 + size) * math.log(self.burst_factor)
                job = math.log(self.job_factor) if seconds % self.job_every_seconds < slot_seconds else 0
                logs.append(self.daily_swing * math.sin(math.tau * seconds / DAY_SECONDS) + drift + burst + job)
            noisy = np.array(logs)[:, None] + rng.normal(0, self.noise, (CHUNK_STEPS, 3))
            yield np.minimum(np.array(self.median) * np.exp(noisy * sensitivity), 1)


Synthetic = Annotated[Requests | Usage, Field(discriminator="kind")]
