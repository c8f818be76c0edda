"""The presets `dqn-paper` and `sac-paper`. docs/papers.md lists what the papers leave open."""

from typing import Any

from slotwise.backends.algorithms.agents import DqnAgent, SacAgent
from slotwise.backends.algorithms.settings import DqnSettings, SacSettings
from slotwise.controller.core.plugins import Context

# Table II of "The Cost of Learning".
PAPER_DQN = DqnSettings(hidden=(64, 32), gamma=0.95, reward_scale=0.25)
# The second paper trains every 512 steps.
ROUND_STEPS = 512


class PaperDqn(DqnAgent):
    baseline = True

    def __init__(self, context: Context[Any], settings: DqnSettings = PAPER_DQN) -> None:
        super().__init__(context, context.encoding("move"), settings)


class PaperSac(SacAgent):
    baseline = True

    def __init__(self, context: Context[Any]) -> None:
        # Section V-A, where it speaks.
        settings = SacSettings(
            gamma=0.9,
            actor_learning_rate=1e-4,
            rows_per_update=len(context.problem.spec.unit_names),
            warmup_rows=ROUND_STEPS,
            publish_every_updates=ROUND_STEPS,
        )
        super().__init__(context, context.encoding("paper"), settings)
