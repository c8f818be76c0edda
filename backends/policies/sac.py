"""The edge policy `sac`: soft actor-critic that scales the rule's allocation, so it starts as the rule.

One small actor serves every resource of every service. An allocation changes little beyond its own slot, so the
discount is 0.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from slotwise.backends.algorithms.agents import SacAgent, fit_context
from slotwise.backends.algorithms.network import parameter_count
from slotwise.backends.policies.sac_settings import EdgeSacSettings
from slotwise.controller.core.messages import Arrays
from slotwise.controller.core.plugins import Context, Trainer
from slotwise.controller.problems.edge.headroom import FORECAST_FEATURES, KNOWN_FEATURES
from slotwise.controller.problems.edge.outcome import COLUMNS, SHORTFALL_COST

# What each resource had in format 1, where demand was forecast. The later ones follow them.
RELEASED_FEATURES = 12


class Sac(SacAgent):
    def __init__(self, context: Context[Any], settings: EdgeSacSettings | None = None) -> None:
        encoding, spec, settings = context.encoding("headroom"), context.problem.spec, settings or EdgeSacSettings()
        has_slo = any(part.latency_slo_seconds for part in spec.services)
        std = settings.slo_std if has_slo else settings.formula_std
        first_std, last_std = (std, std) if context.problem.by_formula else settings.taste_stds
        self.edge_settings = replace(
            settings,
            rows_per_update=len(spec.services),
            critic_warmup_updates=settings.slo_warmup_updates if has_slo else settings.critic_warmup_updates,
            first_std=first_std / encoding.log_range,
            target_entropy=math.log(last_std / encoding.log_range * math.sqrt(math.tau * math.e)),
            action_scale=encoding.log_range / settings.critic_unit,
        )
        super().__init__(context, encoding, self.edge_settings)
        # The critics, too, take one resource at a time.
        self.critic_sizes = (self.actor_sizes[0] + 1, *settings.hidden, 1)
        self._known = spec.reports_next_demand
        if not self.extras.declared_inputs:
            self.shape = (3 * (KNOWN_FEATURES if self._known else RELEASED_FEATURES), 3, 1, len(COLUMNS), 6)

    def trainer(self) -> Trainer:
        from slotwise.backends.policies.sac_trainer import ResourceSac

        return ResourceSac(self.actor_sizes, self.critic_sizes, self.encoding, self.edge_settings, self.seed)

    def migrate(self, arrays: Arrays) -> Arrays:
        """Format 1 had fewer features, which start with no effect, and rows that ended in a forecast."""
        old, new = (KNOWN_FEATURES,) * 2 if self._known else (RELEASED_FEATURES, FORECAST_FEATURES)
        width, arrays = self.actor_sizes[1], dict(arrays)
        for key in arrays.keys() & {"actor", "trainer/actor", "trainer/published"}:
            if arrays[key].shape[-1] == parameter_count((old, *self.actor_sizes[1:])):
                arrays[key] = np.insert(arrays[key], [old * width] * (new - old) * width, 0, axis=-1)
        if "replay" in arrays and arrays["replay"].shape[1] == 3 * old + 3 + len(COLUMNS) + 8:
            ends = np.cumsum([3 * old, 3, len(COLUMNS), 3, 3])
            states, actions, outcomes, level, spread, rest = np.split(arrays["replay"], ends, axis=1)
            states = np.insert(states, np.repeat(old * np.arange(1, 4), new - old), 0, axis=1)
            rule = level * outcomes[:, SHORTFALL_COST, None] ** spread
            arrays["replay"] = np.hstack([states, actions, outcomes, states, rule, 0 * rule[:, :1] - 1, rest])
        actor, critic = (self.actor_sizes, 1), (self.critic_sizes, 1)
        return fit_context(self, arrays, {"actor": actor, "published": actor, "critics": critic, "targets": critic})
