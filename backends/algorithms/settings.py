"""The hyperparameters of the two algorithms. A policy is an algorithm, with an encoding and one of these."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    hidden: tuple[int, ...] = (64, 64)
    gamma: float = 0.95
    reward_scale: float = 1.0
    batch_rows: int = 64
    # The update-to-data ratio: one update for this many new rows.
    rows_per_update: float = 8.0
    warmup_rows: int = 256
    replay_rows: int = 100_000
    # The rule decides until the network has had this many updates. With 0, the first actions are random.
    rule_updates: int = 0


@dataclass(frozen=True)
class DqnSettings(Settings):
    # The learning rate falls as 1/t, to half after this many updates.
    first_learning_rate: float = 1e-3
    last_learning_rate: float = 1e-4
    rate_halved_updates: int = 10_000
    target_every_updates: int = 100
    # Epsilon falls in a straight line.
    first_epsilon: float = 1.0
    last_epsilon: float = 0.005
    exploring_updates: int = 1000
    # The loss is quadratic in TD errors up to this size.
    huber_delta: float = 1.0
    # With a weight above 0, the large-margin loss of DQfD (Hester et al., 2018) holds the rule's action above the
    # others by this margin, except where the TD errors pull harder. The weight is in standard deviations of
    # the rewards, so noisy ones need more evidence, and it falls with the learning rate.
    rule_action: int = 0
    margin: float = 0.1
    margin_weight: float = 0.0


@dataclass(frozen=True)
class SacSettings(Settings):
    actor_hidden: tuple[int, ...] = (64, 64)
    actor_learning_rate: float = 3e-4
    critic_learning_rate: float = 1e-3
    tau: float = 0.005
    # The temperature is tuned, within its bounds, to hold each action's entropy at the target.
    first_alpha: float = 0.2
    alpha_bounds: tuple[float, float] = (1e-6, 10.0)
    alpha_learning_rate: float = 3e-3
    target_entropy: float = -1.0
    # The actor starts with a mean of 0 and this standard deviation.
    first_std: float = 0.8
    publish_every_updates: int = 1
    # New critics are mostly noise, so the actor waits until they have had this many updates.
    critic_warmup_updates: int = 0
    # The critics see actions multiplied by this.
    action_scale: float = 1.0
