"""A Gymnasium environment for each problem, with the features and actions that the service uses.

env = gymnasium.make("slotwise.simulator.gym:Slicing-v0", scenario="slicing-paper")
"""

from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from slotwise.controller.assembly import build_problem
from slotwise.controller.core.extras import check_features
from slotwise.controller.core.flat import Flat, first_fitting
from slotwise.controller.core.messages import NO_BUDGET, Floats, Proposal
from slotwise.controller.core.plugins import Context, installed, problem_type
from slotwise.controller.errors import InputError, needs_extra
from slotwise.simulator.scenario import load_scenario
from slotwise.simulator.traces.columns import with_columns

with needs_extra("gym", "a Gymnasium environment"):
    import gymnasium
    from gymnasium.spaces import Box, Discrete, MultiDiscrete


class ScenarioEnv(gymnasium.Env[Floats, Any]):
    """A step is a slot. Nothing is paid for learning, and an episode ends only by its length.

    The reward is the world's `reward`, if it has one, and otherwise minus the QoS lost.
    """

    def __init__(
        self,
        problem: str,
        scenario: str = "",
        actions: str = "",
        episode_slots: int | None = None,
        traces: Sequence[str | Path] = (),
        columns: str | Sequence[str] | None = None,
    ) -> None:
        kind = problem_type(problem)
        self._problem_name, self._scenario = problem, load_scenario(scenario or kind.default_scenario)
        self._episode_slots = kind.episode_slots if episode_slots is None else episode_slots
        if self._episode_slots < 1:
            raise InputError(f"episode_slots must be at least 1; got {episode_slots}")
        self._traces = with_columns(traces, columns)
        self.actions = actions
        self._begin(0)
        flat, space = self._flat, self._flat.space
        self.observation_space = Box(flat.low, flat.high)
        if not space.discrete:
            self.action_space = Box(-1, 1, (flat.actions,))
        else:
            self.action_space = (
                MultiDiscrete([space.actions] * flat.rows) if space.per_unit else Discrete(space.actions)
            )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Floats, dict[str, Any]]:
        """With a seed, the traffic is that of `slotwise run --seed`."""
        super().reset(seed=seed)
        return self._begin(int(self.np_random.integers(2**63)) if seed is None else seed), {}

    def step(self, action: Any) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        """The last step's info has the episode's `figures`, as `slotwise run` reports them."""
        problem, before = self.problem, self.observation
        proposal = Proposal(problem.guard(self._flat.allocate(action).allocation, 0))
        self._in_flight.append(problem.commit(before, proposal, NO_BUDGET, True)[0])
        features, reward = self._advance(self._in_flight.popleft(), before)
        ended = self._slot >= self._episode_slots
        info = {"figures": self.world.figures(self._start, self.world.counts(), self._slot)} if ended else {}
        return features, reward, False, ended, info

    def _begin(self, seed: int) -> Floats:
        self.world: Any = self._scenario.world(seed, self._traces)
        spec = self.world.spec
        if spec.problem != self._problem_name:
            raise InputError(
                f"this environment is for the {self._problem_name} problem; the scenario is {spec.problem}"
            )
        self.problem = build_problem(spec)
        context = Context(self.problem)
        self._flat = Flat(context, self.actions) if self.actions else first_fitting(context)
        self.actions = self._flat.name
        self._in_flight = deque([self.world.fallback()] * spec.control_delay_slots)
        self._slot = -1
        features, _ = self._advance(self.world.fallback(), None)
        self._start = self.world.counts()
        return features

    def _advance(self, allocation: Any, before: Any) -> tuple[Floats, float]:
        self._slot += 1
        world, problem = self.world, self.problem
        report = world.step(self._slot, allocation, 0)
        self.observation = after = problem.observe(report, list(self._in_flight), self._slot > 0)
        if features := check_features(world.spec, getattr(report, "features", None)):
            after.features = features
        reward = world.reward(problem, before or after, after) if hasattr(world, "reward") else -after.qos_lost
        return self._flat.features(after, problem.capacity.blocks), float(reward)


for _name in installed("problems"):
    gymnasium.register(f"{_name.title()}-v0", f"{__name__}:ScenarioEnv", kwargs={"problem": _name})
