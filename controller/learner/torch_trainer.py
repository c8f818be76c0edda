"""A trainer for an algorithm in plain torch. Importing it loads no torch, so a plug-in can be one file."""

from typing import Any

from slotwise.controller.core.messages import Arrays
from slotwise.controller.learner.learner import section


class TorchTrainer:
    """Subclass it, and write `update(batches)`. The actor gets the module's `state_dict`, as arrays."""

    batch_rows = 256
    rows_per_update = 8.0
    warmup_rows = 256
    replay_rows = 100_000
    on_policy = False

    def __init__(self, module: Any, optimizer: Any) -> None:
        self.module, self.optimizer = module, optimizer

    def weights(self) -> Arrays:
        return {name: value.numpy().copy() for name, value in self.module.state_dict().items()}

    def adopt(self, weights: Arrays) -> None:
        try:
            self.module.load_state_dict(_tensors(weights))
        except RuntimeError as error:
            raise ValueError(str(error)) from None
        self.optimizer.state.clear()

    def state(self) -> Arrays:
        state = {f"module/{name}": array for name, array in self.weights().items()}
        for index, kept in self.optimizer.state_dict()["state"].items():
            state |= {f"{index}/{name}": value.numpy().copy() for name, value in kept.items() if value is not None}
        return state

    def restore(self, state: Arrays) -> None:
        self.adopt(section(state, "module"))
        indices = {name.partition("/")[0] for name in state} - {"module"}
        kept = {int(index): _tensors(section(state, index)) for index in indices}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": kept})


def _tensors(arrays: Arrays) -> dict[str, Any]:
    import torch

    return {name: torch.tensor(array) for name, array in arrays.items()}
