"""The policy `sac`: it scales the rule's allocation, so before it has learned anything it is the rule.

One small actor serves every resource of every service. An allocation does not change later demand, so nothing is
discounted: each slot stands alone.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from slotwise.backends.algorithms.network import Network
from slotwise.backends.policies.sac_actor import ACTIONS, Preset, Slope, log_deviation
from slotwise.controller.core.messages import Arrays, Floats, Proposal, Step
from slotwise.controller.core.plugins import Context, Trainer
from slotwise.controller.core.samples import Batches, Layout, Scorer
from slotwise.controller.problems.edge.forecast import SIGNS
from slotwise.controller.problems.edge.node import TINY, Shares
from slotwise.controller.problems.edge.outcome import COLUMNS, FLOOR, GRANTED, SHORTFALL_COST, USUAL
from slotwise.controller.problems.edge.problem import Edge, EdgeObservation
from slotwise.controller.problems.edge.spec import MEMORY, EdgeAllocation

# An action of 1 multiplies the rule's allocation by e to this power.
KNOWN_REACH, BLIND_REACH = 1.5, 3.0
# Deviations of the logarithm of an allocation. A judge's taste has to be found by trying, widely at first.
FORMULA_DEVIATION = 0.003
FIRST_DEVIATION, LAST_DEVIATION = 0.15, 0.03
DEVIATION_HALF_LIFE_UPDATES = 2000
# The step in the logarithm of an allocation over which a slope is measured.
PROBE = 0.004

# A resource's inputs: which of the three it is, and the cost; then either its demand, or the forecast's signs and
# the mean of the three resources' first signs.
COST, REST = 3, 4
KNOWN_INPUTS, BLIND_INPUTS = REST + 1, REST + SIGNS + 1
_PROBES = np.exp(PROBE * (np.eye(ACTIONS + 1, ACTIONS, -1, np.float32)[:, None] - 0.5))


class Sac:
    horizon_slots = 0

    def __init__(self, context: Context[Edge]) -> None:
        self._problem = problem = context.problem
        self._seed = context.seed
        self._rng = np.random.default_rng(context.seed)
        self._known = known = problem.spec.reports_next_demand
        self._reach = KNOWN_REACH if known else BLIND_REACH
        inputs = KNOWN_INPUTS if known else BLIND_INPUTS
        # The follow-up is a level and a spread, from which a counterfactual works out the rule's allocation.
        self.layout = Layout(ACTIONS * inputs, ACTIONS, units=1, outcome=len(COLUMNS), follow_up=2 * ACTIONS)
        self._blank = np.zeros((len(problem.units), ACTIONS, inputs), np.float32)
        self._blank[..., :ACTIONS] = np.eye(ACTIONS)
        self._blank[..., COST] = np.log(problem.spec.shortfall_costs)[:, None] / 2 - 1
        # Actions below these do nothing: a known demand is always met, and so are the peaks of memory.
        self._least_actions = np.zeros(ACTIONS) if known else np.where(np.arange(ACTIONS) == MEMORY, 0, -1)
        # The formula knows nothing of what a shortfall of memory does, so under it memory is left to the rule.
        self._used_actions = (np.arange(ACTIONS) != MEMORY) | known | self.explores
        self._network: Network | None = None
        self.preset = Preset(
            actor_sizes=(inputs, 32, 32, 2),
            critic_sizes=(ACTIONS * (inputs + 1), 64, 64, 1),
            actor_rate=3e-4 if self.explores else 1e-3,
            critic_rate=1e-3,
            gamma=0.0,
            first_alpha=0.003,
            target_deviation=self._deviation,
            rows_per_update=len(problem.units),
            warmup_rows=64,
            action_gain=4 * self._reach,
            first_pull=10 * self._reach**2,
            one_sided=self._least_actions == 0,
        )

    @property
    def is_rule(self) -> bool:
        return self._network is None

    @property
    def explores(self) -> bool:
        """The formula scores any allocation, so nothing need be tried for it."""
        return not self._problem.by_formula

    def act(self, observation: EdgeObservation, blocks: int, explore: bool) -> Proposal[EdgeAllocation]:
        problem, level = self._problem, observation.outlook.level
        wanted = np.reshape([part.wanted for part in observation.estimates], (-1, ACTIONS))
        rule, state = observation.shares(wanted), self._features(observation, level)
        means = np.zeros_like(rule)
        if self._network:
            outputs = self._network(state.reshape(-1, state.shape[-1])).reshape(-1, ACTIONS, 2)
            means = outputs[..., 0].astype(float)
        actions = np.tanh(means)
        if explore and self.explores:
            deviation = np.exp(log_deviation(outputs[..., 1])) if self._network else self._deviation(0)
            tried = np.tanh(means + deviation * self._rng.standard_normal(means.shape))
            if not self._known:
                tried = np.maximum(tried, np.minimum(actions, np.log((level + TINY) / (rule + TINY)) / self._reach))
            room = np.array([1, 1, blocks / problem.blocks])
            slack = np.maximum(self._scaled(rule, tried), problem.node.least).sum(axis=0) <= room
            actions = np.where(slack, tried, actions)
        allocation = problem.divide(observation, self._scaled(wanted, actions).ravel().tolist(), blocks)
        return Proposal(allocation, (state, rule, actions))

    def sample(self, steps: Sequence[Step[EdgeObservation, EdgeAllocation]]) -> list[list[float]]:
        step = steps[0]
        (state, rule, actions), granted = step.memo, step.after.granted
        # Where something else was applied, the action is the one that would have led to it.
        as_meant = abs(granted - np.maximum(self._scaled(rule, actions), self._problem.node.least)) <= 1e-6 * granted
        if not as_meant.all():
            actions = np.where(as_meant, actions, (np.log((granted + TINY) / (rule + TINY)) / self._reach).clip(-1, 1))
        outcomes = self._problem.outcomes(step.before, step.after)
        columns = [state.reshape(len(state), -1), actions, outcomes, rule, np.zeros_like(rule)]
        rows: list[list[float]] = np.concatenate(columns, axis=1).tolist()
        return rows

    def load(self, weights: Arrays) -> None:
        self._network = Network(weights["actor"], self.preset.actor_sizes)

    def trainer(self) -> Trainer:
        from slotwise.backends.policies.sac_trainer import SoftActorCritic

        return SoftActorCritic(self.preset, self._seed, self.rehearse)

    def rehearse(self, batches: Batches, score: Scorer, rng: np.random.Generator) -> Iterator[tuple[Floats, Slope]]:
        """Replay each slot's demand under the actor's present allocation, and ask the reward what it thinks."""
        states, outcomes = batches.observation, batches.outcomes[..., 0, :]
        costs = outcomes[..., SHORTFALL_COST, None]
        rules = batches.follow_up[..., :ACTIONS] * costs ** batches.follow_up[..., ACTIONS:]
        gains = balance(rules, outcomes[..., USUAL], costs) * (self._reach / PROBE) * self._used_actions

        def slope(index: int, actions: Floats) -> Floats:
            tried = outcomes[index][None].repeat(len(_PROBES), axis=0)
            wanted = rules[index] * np.exp(self._reach * actions)
            tried[..., GRANTED] = np.maximum(wanted * _PROBES, tried[..., FLOOR])
            rewards = score(tried)
            slopes: Floats = (rewards[1:] - rewards[0]).T * gains[index]
            return slopes

        for index, state in enumerate(states):
            yield state, partial(slope, index)

    def _scaled(self, rule: Shares, actions: Shares) -> Shares:
        scaled: Shares = rule * np.exp(self._reach * self._used_actions * np.maximum(actions, self._least_actions))
        return scaled

    def _deviation(self, updates: int) -> float:
        if not self.explores:
            return FORMULA_DEVIATION / self._reach
        fading = (FIRST_DEVIATION - LAST_DEVIATION) * 0.5 ** (updates / DEVIATION_HALF_LIFE_UPDATES)
        return float(LAST_DEVIATION + fading) / self._reach

    def _features(self, observation: EdgeObservation, level: Shares) -> Floats:
        state = self._blank.copy()
        if self._known:
            state[..., REST] = np.log(level + 1e-4) / 4 + 1
        else:
            signs = np.array([part.signs for part in observation.estimates], np.float32)
            state[..., REST:-1] = np.arcsinh(4 * signs).reshape(-1, ACTIONS, SIGNS)
            state[..., -1] = state[..., REST].sum(axis=1, keepdims=True) / ACTIONS
        return state


def balance(rule: Floats, usual: Floats, cost: Floats) -> Floats:
    """Keeps bursts and high costs from drowning other rows. It ignores the slot's own demand: no optimum moves."""
    weights: Floats = np.sqrt(usual / ((rule + usual / 10) * cost))
    return weights
