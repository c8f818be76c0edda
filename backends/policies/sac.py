"""The policy `sac`: it scales the rule's allocation, so before it has learned anything it is the rule.

One small actor serves every resource of every service. An allocation does not change later demand, so nothing is
discounted: each slot stands alone.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from slotwise.backends.policies.network import Network
from slotwise.backends.policies.sac_actor import ACTIONS, Preset, log_deviation
from slotwise.controller.core.messages import Arrays, Floats, Proposal, Step
from slotwise.controller.core.plugins import Context, Trainer
from slotwise.controller.core.samples import Batches, Layout, Scorer
from slotwise.controller.problems.edge.forecast import SIGNS, cover
from slotwise.controller.problems.edge.node import TINY, Shares
from slotwise.controller.problems.edge.outcome import COLUMNS, FLOOR, GRANTED, SHORTFALL_COST, USUAL
from slotwise.controller.problems.edge.problem import Edge, EdgeObservation
from slotwise.controller.problems.edge.spec import EdgeAllocation

# An action of 1 multiplies the rule's allocation by e to this power.
KNOWN_REACH, BLIND_REACH = 1.5, 3.0
# Deviations of the logarithm of an allocation. A judge's taste has to be found by trying, widely at first.
FORMULA_DEVIATION = 0.003
FIRST_DEVIATION, LAST_DEVIATION = 0.15, 0.03
DEVIATION_HALF_LIFE_UPDATES = 2000
# Rehearsals vary the logarithm of a tuned cost by this much, so that the actor is ready when the cost moves.
COST_DEVIATION = 0.7
# The step in the logarithm of an allocation over which a slope is measured.
PROBE = 0.004
HIDDEN = 32
ACTOR_RATE = 3e-4
ACTOR_DECAY = 0.0
PUBLISH_PACE = 0.1
SIGN_GAIN = 4
NORM = 0.0

# A resource's inputs: which of the three it is, the cost, and its size against the usual; then either its size
# against the node, or the forecast's signs and the three resources' mean surprise.
COST, SIZE, REST = 3, 4, 5
KNOWN_INPUTS, BLIND_INPUTS = REST + 1, REST + SIGNS + 1
_PROBES = np.exp(PROBE * (np.eye(ACTIONS + 1, ACTIONS, -1, np.float32)[:, None] - 0.5))


class Sac:
    horizon_slots = 0
    guarded = True

    def __init__(self, context: Context[Edge]) -> None:
        self._problem = problem = context.problem
        self._seed = context.seed
        self._rng = np.random.default_rng(context.seed)
        self._known = known = problem.spec.reports_next_demand
        self._reach = KNOWN_REACH if known else BLIND_REACH
        inputs = KNOWN_INPUTS if known else BLIND_INPUTS
        # The follow-up is the forecast, from which a rehearsal works out the rule's allocation.
        self.layout = Layout(ACTIONS * inputs, ACTIONS, units=1, outcome=len(COLUMNS), follow_up=2 * ACTIONS)
        self._blank = np.zeros((len(problem.units), ACTIONS, inputs), np.float32)
        self._blank[..., :ACTIONS] = np.eye(ACTIONS)
        self._network: Network | None = None
        self.preset = Preset(
            actor_sizes=(inputs, HIDDEN, HIDDEN, 2),
            critic_sizes=(ACTIONS * (inputs + 1), 64, 64, 1),
            actor_rate=ACTOR_RATE,
            critic_rate=1e-3,
            gamma=0.0,
            first_alpha=0.003,
            target_deviation=self._deviation,
            rows_per_update=len(problem.units),
            warmup_rows=64,
            publish_pace=PUBLISH_PACE,
            publish_every_updates=8,
            actor_decay=ACTOR_DECAY,
        )

    def act(self, observation: EdgeObservation, blocks: int, explore: bool) -> Proposal[EdgeAllocation]:
        problem, level = self._problem, observation.outlook.level
        rule, state = problem.rule_shares(observation), self._features(observation)
        means = np.zeros_like(rule)
        if self._network:
            outputs = self._network(state.reshape(-1, state.shape[-1])).reshape(-1, ACTIONS, 2)
            means = outputs[..., 0].astype(float)
        actions = np.tanh(means)
        # The formula scores any allocation, so nothing need be tried for it.
        if explore and not problem.by_formula:
            deviation = np.exp(log_deviation(outputs[..., 1])) if self._network else self._deviation(0)
            tried = np.tanh(means + deviation * self._rng.standard_normal(means.shape))
            if not self._known:
                tried = np.maximum(tried, np.minimum(actions, np.log((level + TINY) / (rule + TINY)) / self._reach))
            room = np.array([1, 1, blocks / problem.blocks])
            slack = np.maximum(self._scaled(rule, tried), problem.node.least).sum(axis=0) <= room
            actions = np.where(slack, tried, actions)
        return Proposal(problem.node.fit(self._scaled(rule, actions), level, blocks), (state, rule, actions))

    def usefulness(self, steps: Sequence[Step[EdgeObservation, EdgeAllocation]]) -> float:
        return 1.0

    def sample(self, steps: Sequence[Step[EdgeObservation, EdgeAllocation]]) -> list[list[float]]:
        step = steps[0]
        (state, rule, actions), granted, outlook = step.memo, step.after.granted, step.before.outlook
        # Where something else was applied, the action is the one that would have led to it.
        as_meant = abs(granted - np.maximum(self._scaled(rule, actions), self._problem.node.least)) <= 1e-6 * granted
        if not as_meant.all():
            actions = np.where(as_meant, actions, (np.log((granted + TINY) / (rule + TINY)) / self._reach).clip(-1, 1))
        outcomes = self._problem.outcomes(step.before, step.after)
        columns = [state.reshape(len(state), -1), actions, outcomes, outlook.level, outlook.spread]
        rows: list[list[float]] = np.concatenate(columns, axis=1).tolist()
        return rows

    def load(self, weights: Arrays) -> None:
        self._network = Network(weights["actor"], self.preset.actor_sizes)

    def trainer(self) -> Trainer:
        from slotwise.backends.policies.sac_trainer import SoftActorCritic

        return SoftActorCritic(self.preset, self._seed, self.rehearse)

    def rehearse(self, batches: Batches, rng: np.random.Generator) -> Iterator[tuple[Floats, "partial[Floats]"]]:
        """Replay each slot's demand under the actor's present allocation, and ask the reward what it thinks."""
        assert batches.score
        states, outcomes = batches.observation.copy(), batches.outcomes[..., 0, :].copy()
        if self._problem.tunes_cost:
            outcomes[..., SHORTFALL_COST] *= np.exp(rng.normal(0, COST_DEVIATION, outcomes.shape[:-1]))
        log_cost = np.log(outcomes[..., SHORTFALL_COST, None])
        states.reshape(*states.shape[:-1], ACTIONS, -1)[..., COST] = _cost_input(log_cost)
        level = batches.follow_up[..., :ACTIONS]
        rules = cover(level, batches.follow_up[..., ACTIONS:], log_cost)
        for state, rule, outcome in zip(states, rules, outcomes):
            yield state, partial(self._slope, batches.score, rule, outcome)

    def _slope(self, score: Scorer, rule: Floats, outcome: Floats, actions: Floats) -> Floats:
        tried = np.empty((len(_PROBES), *outcome.shape), np.float32)
        tried[:] = outcome
        tried[..., GRANTED] = np.maximum(rule * np.exp(self._reach * actions) * _PROBES, outcome[:, FLOOR])
        rewards = score(tried)
        slope: Floats = (rewards[1:] - rewards[0]).T * (self._reach / PROBE)
        if NORM:
            slope = slope * (outcome[:, USUAL] / (rule + outcome[:, USUAL] / 10)) ** NORM
        return slope

    def _scaled(self, rule: Shares, actions: Shares) -> Shares:
        """A demand that is known is always met, whatever a reward may have taught."""
        return rule * np.exp(self._reach * (np.maximum(actions, 0) if self._known else actions))

    def _deviation(self, updates: int) -> float:
        if self._problem.by_formula:
            return FORMULA_DEVIATION / self._reach
        fading = (FIRST_DEVIATION - LAST_DEVIATION) * 0.5 ** (updates / DEVIATION_HALF_LIFE_UPDATES)
        return float(LAST_DEVIATION + fading) / self._reach

    def _features(self, observation: EdgeObservation) -> Floats:
        outlook, state = observation.outlook, self._blank.copy()
        level = outlook.level + outlook.usual / 100
        state[..., COST] = _cost_input(math.log(observation.shortfall_cost))
        state[..., SIZE] = np.log(level / outlook.usual) / 2
        if outlook.signs is None:
            state[..., REST] = np.log(level) / 4 + 1
        else:
            state[..., REST:-1] = np.arcsinh(SIGN_GAIN * outlook.signs)
            state[..., -1] = state[..., REST].sum(axis=1, keepdims=True) / ACTIONS
        return state


def _cost_input(log_cost: Floats | float) -> Floats | float:
    return log_cost / 2 - 1
