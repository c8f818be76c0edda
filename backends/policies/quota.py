"""The policies for `quota`: two that learn a correction to the rule, and the baselines. docs/quota.md says more."""

import math
from dataclasses import replace

from slotwise.backends.algorithms.agents import DqnAgent, SacAgent
from slotwise.backends.algorithms.settings import DqnSettings, SacSettings
from slotwise.controller.core.messages import Proposal
from slotwise.controller.core.plugins import Context, Trainer
from slotwise.controller.errors import InputError
from slotwise.controller.problems.quota.need import MOST_LOG_HEADROOM
from slotwise.controller.problems.quota.observation import QuotaObservation
from slotwise.controller.problems.quota.problem import QuotaProblem
from slotwise.controller.problems.quota.spec import ROUNDING, QuotaAllocation

# A quota affects its own window and little beyond, so nothing is discounted.
DQN = DqnSettings(
    hidden=(32, 32),
    gamma=0.0,
    batch_rows=256,
    rows_per_update=2.0,
    warmup_rows=128,
    replay_rows=50_000,
    rule_updates=100,
    first_learning_rate=1e-3,
    rate_halved_updates=1000,
    first_epsilon=0.02,
    last_epsilon=0.002,
    exploring_updates=10_000,
)
SAC = SacSettings(
    hidden=(32, 32),
    actor_hidden=(32, 32),
    gamma=0.0,
    batch_rows=256,
    rows_per_update=4.0,
    warmup_rows=128,
    replay_rows=50_000,
    rule_updates=100,
    first_alpha=1e-3,
    alpha_bounds=(1e-6, 1e-2),
    target_entropy=-1.5,
    first_std=0.05,
)


class Dqn(DqnAgent):
    def __init__(self, context: Context[QuotaProblem]) -> None:
        super().__init__(context, context.encoding("levels"), DQN)

    def trainer(self) -> Trainer:
        from slotwise.backends.policies.quota_trainers import BidDqn

        return BidDqn(self.sizes, self.settings, self.seed)


class Sac(SacAgent):
    def __init__(self, context: Context[QuotaProblem]) -> None:
        super().__init__(context, context.encoding("bids"), SAC)

    def trainer(self) -> Trainer:
        from slotwise.backends.policies.quota_trainers import BidSac

        return BidSac(self.actor_sizes, self.critic_sizes, self.space.actions, self.settings, self.seed)


class NoControl:
    """`none`: only the operator's bounds."""

    baseline = True

    def __init__(self, context: Context[QuotaProblem]) -> None:
        limits = context.problem.limits
        self.allocation = QuotaAllocation(limits.floors, limits.ceilings, limits.dedicated)

    def act(self, observation: QuotaObservation, blocks: int, explore: bool) -> Proposal[QuotaAllocation]:
        return Proposal(self.allocation)


class Static(NoControl):
    """`static:30/50/0`: each slice's minimum in percent, or `30-60` with its maximum. Left out, it is by weight."""

    def __init__(self, context: Context[QuotaProblem]) -> None:
        super().__init__(context)
        problem = context.problem
        weights = [sum(sla.weight for sla in part.slas) for part in problem.spec.slices]
        asked = replace(self.allocation, min_share=[weight / (sum(weights) or 1) for weight in weights])
        if context.argument:
            quotas = [_numbers(quota.split("-", 1), "static") for quota in context.argument.split("/")]
            least, most = [quota[0] / 100 for quota in quotas], [[*quota, 100][1] / 100 for quota in quotas]
            if len(quotas) != len(weights) or sum(least) > 1 + ROUNDING or any(map(float.__gt__, least, most)):
                raise InputError(
                    f"static needs a minimum in percent for each of {len(weights)} slices, as in static:30/50-80/0. "
                    f"They must add up to at most 100, and none be above its maximum; got {context.argument!r:.80}"
                )
            asked = replace(asked, min_share=least, max_share=most)
        self.allocation = problem.guard(asked, 0)


class FixedHeadroom:
    """`headroom:1.2/0.8`: the rule without feedback, and with this factor on each SLA's need."""

    baseline = True

    def __init__(self, context: Context[QuotaProblem]) -> None:
        self._problem = problem = context.problem
        count = len(problem.needs)
        factors = _numbers(context.argument.split("/"), "headroom") if context.argument else [1.0] * count
        if len(factors) != count or not all(factors):
            raise InputError(f"headroom needs a factor above 0 for each of {count} SLAs, as in headroom:1.2/0.8")
        for need, factor in zip(problem.needs, factors):
            need.log_headroom = min(max(math.log(factor), -MOST_LOG_HEADROOM), MOST_LOG_HEADROOM)
            need.adapts = False

    def act(self, observation: QuotaObservation, blocks: int, explore: bool) -> Proposal[QuotaAllocation]:
        return self._problem.rule(observation, blocks)


def _numbers(texts: list[str], policy: str) -> list[float]:
    try:
        numbers = [float(text) for text in texts]
    except ValueError:
        numbers = [math.nan]
    if not all(0 <= number <= 100 for number in numbers):
        raise InputError(f"{policy} takes numbers from 0 to 100, with / between them; got {'/'.join(texts)!r:.80}")
    return numbers
