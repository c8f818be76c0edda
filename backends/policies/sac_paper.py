"""The policy `sac-paper`: section IV-B of the second paper. Its actions are shares of the whole node."""

import math
from collections.abc import Sequence

import numpy as np

from slotwise.backends.policies.network import Network
from slotwise.backends.policies.sac_actor import ACTIONS, Preset, log_deviation
from slotwise.controller.core.messages import Arrays, Floats, Proposal, Step
from slotwise.controller.core.plugins import Context, Trainer
from slotwise.controller.core.samples import Layout
from slotwise.controller.problems.edge.outcome import COLUMNS
from slotwise.controller.problems.edge.problem import Edge, EdgeObservation
from slotwise.controller.problems.edge.spec import EdgeAllocation

STATE = 8
ROUND_STEPS = 512
# The usual target of SAC, an entropy of -1 for each action, as the deviation of a normal distribution.
TARGET_DEVIATION = math.exp(-1) / math.sqrt(math.tau * math.e)
# The latency at this share of the bandwidth, or less, is 1 in the state.
SLOWEST_SHARE = 0.01


class PaperSac:
    layout = Layout(observation=STATE, action=ACTIONS, units=1, outcome=len(COLUMNS), follow_up=STATE)
    horizon_slots = 0
    guarded = False

    def __init__(self, context: Context[Edge]) -> None:
        self._problem, self._seed = context.problem, context.seed
        self._rng = np.random.default_rng(context.seed)
        self._network: Network | None = None
        # Section V-A, where it speaks.
        self.preset = Preset(
            actor_sizes=(STATE, 64, 64, 2 * ACTIONS),
            critic_sizes=(STATE + ACTIONS, 64, 64, 1),
            actor_rate=1e-4,
            critic_rate=1e-3,
            gamma=0.9,
            first_alpha=0.2,
            target_deviation=lambda updates: TARGET_DEVIATION if updates else 0.8,
            rows_per_update=len(context.problem.units),
            warmup_rows=ROUND_STEPS,
            publish_every_updates=ROUND_STEPS,
        )

    def act(self, observation: EdgeObservation, blocks: int, explore: bool) -> Proposal[EdgeAllocation]:
        state = features(observation)
        if self._network is None:
            actions = self._rng.uniform(-1, 1, observation.demand.shape)
        else:
            outputs = self._network(state)
            means = outputs[:, ::2].astype(float)
            if explore:
                means += np.exp(log_deviation(outputs[:, 1::2])) * self._rng.standard_normal(means.shape)
            actions = np.tanh(means)
        return Proposal(self._problem.node.within((actions + 1) / 2, blocks), state)

    def usefulness(self, steps: Sequence[Step[EdgeObservation, EdgeAllocation]]) -> float:
        return 1.0

    def sample(self, steps: Sequence[Step[EdgeObservation, EdgeAllocation]]) -> list[list[float]]:
        step = steps[0]
        actions = np.minimum(2 * step.after.granted - 1, 1)
        columns = [step.memo, actions, self._problem.outcomes(step.before, step.after), features(step.after)]
        rows: list[list[float]] = np.concatenate(columns, axis=1).tolist()
        return rows

    def load(self, weights: Arrays) -> None:
        self._network = Network(weights["actor"], self.preset.actor_sizes)

    def trainer(self) -> Trainer:
        from slotwise.backends.policies.sac_trainer import SoftActorCritic

        return SoftActorCritic(self.preset, self._seed)


def features(observation: EdgeObservation) -> Floats:
    """By service: the last allocation and the coming demand of each resource, then the latency and the data rate."""
    state = np.empty((len(observation.granted), STATE), np.float32)
    state[:, 0:6:2], state[:, 1:6:2] = observation.granted, observation.outlook.level
    state[:, 7] = bandwidth = observation.granted[:, 2]
    state[:, 6] = SLOWEST_SHARE / np.maximum(bandwidth, SLOWEST_SHARE)
    return state
