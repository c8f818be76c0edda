"""The policy `dqn`: DQN on each slice's priority, starting as the rule. docs/slicing.md gives the reasons."""

from dataclasses import replace

import numpy as np

from slotwise.backends.algorithms.agents import DqnAgent
from slotwise.backends.algorithms.network import parameter_count, split_layers
from slotwise.backends.algorithms.settings import DqnSettings
from slotwise.controller.core.messages import Arrays, Floats
from slotwise.controller.core.plugins import Context
from slotwise.controller.problems.slicing.priority import RULE_ACTION
from slotwise.controller.problems.slicing.problem import Slicing

DQN = DqnSettings(
    hidden=(32, 32),
    gamma=0.9,
    reward_scale=0.25,
    batch_rows=128,
    rows_per_update=4.0,
    warmup_rows=512,
    rule_updates=200,
    rate_halved_updates=2000,
    first_epsilon=0.01,
    last_epsilon=0.01,
    huber_delta=5.0,
    rule_action=RULE_ACTION,
    margin_weight=0.15,
)
# The rule is made for the formula. Under another reward it is a poor guide, and there is more to explore.
DQN_FOR_OTHER_REWARDS = replace(DQN, reward_scale=2.0, first_epsilon=0.5, exploring_updates=2500, margin_weight=0.01)
# Format 1 names the saved state by this layout, and has a network that chose headroom, which is now the rule's job.
FORMAT_1_SHAPE = (12, 0, 1, 10, 4)
FORMAT_1_PARAMETERS = parameter_count((12, 32, 32, 14))


class Dqn(DqnAgent):
    def __init__(self, context: Context[Slicing], settings: DqnSettings | None = None) -> None:
        default = DQN if context.backends.reward == "formula" else DQN_FOR_OTHER_REWARDS
        super().__init__(context, context.encoding("priority"), settings or default)
        if not self.extras.declared_inputs:
            self.shape = FORMAT_1_SHAPE

    def migrate(self, arrays: Arrays) -> Arrays:
        """Format 1's network and samples have no counterpart, so training starts again from the rule."""
        if arrays.get("q", arrays.get("trainer/q", np.empty(0))).shape[-1:] != (FORMAT_1_PARAMETERS,):
            return super().migrate(arrays)
        q, none = self._rule_network(), np.array([0])
        if "q" in arrays:
            return {"q": q, "epsilon": np.array([self.settings.first_epsilon], np.float32), "updates": none}
        trainer = {"q": np.stack([q, 0 * q, 0 * q]), "q_steps": none, "target": q, "updates": none}
        replay = np.empty((0, self.layout.width + 1), np.float32)
        return arrays | {f"trainer/{name}": array for name, array in trainer.items()} | {"replay": replay}

    def _rule_network(self) -> Floats:
        """Untrained weights that choose the rule's action in every state."""
        q = np.random.default_rng(self.seed).uniform(-0.2, 0.2, parameter_count(self.sizes)).astype(np.float32)
        last = split_layers(q, self.sizes)[-1]
        last[...] = 0
        last[-1, RULE_ACTION] = self.settings.margin
        return q
