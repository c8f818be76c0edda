"""The hyperparameters of the edge policy `sac`."""

from dataclasses import dataclass

from slotwise.backends.algorithms.settings import SacSettings


@dataclass(frozen=True)
class EdgeSacSettings(SacSettings):
    gamma: float = 0.0
    actor_hidden: tuple[int, ...] = (32, 32)
    actor_learning_rate: float = 1e-3
    batch_rows: int = 48
    warmup_rows: int = 64
    rule_updates: int = 1
    critic_warmup_updates: int = 200
    # Real latencies are far noisier than counterfactual rewards.
    slo_warmup_updates: int = 1000
    first_alpha: float = 0.01
    # In logarithms of an allocation, or of an SLO's margin. The policy's standard deviation starts wide where a judge's
    # taste must be found, is narrower where only latency has to be, and next to nothing where the formula says all.
    taste_stds: tuple[float, float] = (0.1, 0.04)
    slo_std: float = 0.08
    formula_std: float = 0.005
    # The unit in which the critics see an action.
    critic_unit: float = 0.12
    # Counterfactual actions lie around the actor's, at distances spread evenly in the logarithm between these.
    counterfactual: bool = True
    counterfactual_logs: tuple[float, float] = (0.01, 0.6)
    # Beyond its bounds an action changes nothing. This slope in the reward leads the actor back.
    return_slope: float = 1.0
    # An SLO's reward is minus the CPU, in usual demands, less these times the penalty's root and the squared action.
    penalty_weight: float = 2.0
    anchor_weight: float = 0.5
