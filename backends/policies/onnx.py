"""The policy `onnx:FILE`: a model that was trained on the Gymnasium environment. A changed file is loaded again."""

import math
import os
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from slotwise.controller.core.flat import Flat
from slotwise.controller.core.messages import Floats, Proposal
from slotwise.controller.core.plugins import Context, problem_type
from slotwise.controller.core.problem import AnyProblem
from slotwise.controller.errors import InputError, needs_extra

POLL_SECONDS = 1.0
MAX_FILE_BYTES = 200_000_000


class Model:
    def __init__(self, path: Path) -> None:
        with needs_extra("onnx", "the policy onnx"):
            import onnxruntime
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        try:
            if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
                raise OSError(f"it is no file of up to {MAX_FILE_BYTES:,} bytes")
            # ONNX Runtime would map weights that are in a file of their own, and crash when that is written again.
            graph = path.read_bytes()
            files = [file for file in _weight_files(path) if os.fsencode(file.name) in graph]
            if sum(file.stat().st_size for file in files) > MAX_FILE_BYTES:
                raise OSError(f"its weights take over {MAX_FILE_BYTES:,} bytes")
            if weights := [np.fromfile(file, np.uint8) for file in files]:
                names, sizes = [file.name for file in files], [len(each) for each in weights]
                options.add_external_initializers_from_files_in_memory(names, weights, sizes)
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
            (given,) = self._session.get_inputs()
            self._input, self._output = given.name, [self._session.get_outputs()[0].name]
            self._shape = [size if isinstance(size, int) else 1 for size in given.shape]
            self.inputs = math.prod(self._shape)
            output = self(np.zeros(self.inputs, np.float32))
            self.outputs, self.discrete = output.size, output.dtype.kind == "i"
        except Exception as error:  # ONNX Runtime's errors have no common class.
            raise InputError(f"can't use {path} as an ONNX model with one float input: {error}") from None
        self.actions = self._session.get_modelmeta().custom_metadata_map.get("slotwise_actions", "")

    def __call__(self, features: Floats) -> Any:
        return self._session.run(self._output, {self._input: features.reshape(self._shape)})[0]


class WatchedFile:
    """All cells share it. A thread loads each new version, so that no slot waits for the disk."""

    def __init__(self, path: Path) -> None:
        self._path, self._stamp = path, _stamp(path)
        self.model, self.fault = Model(path), ""
        threading.Thread(target=_watch, args=[weakref.ref(self)], name="onnx", daemon=True).start()

    def poll(self) -> None:
        if (stamp := _stamp(self._path)) != self._stamp:
            self._stamp = stamp
            try:
                self.model, self.fault = Model(self._path), ""
            except InputError as error:
                self.fault = str(error)


_FILES: weakref.WeakValueDictionary[Path, WatchedFile] = weakref.WeakValueDictionary()


class Onnx:
    def __init__(self, context: Context[AnyProblem]) -> None:
        self._file, self._actions = self.check_argument(context.argument)
        self._guess = ""
        self._context, self._misfit = context, ""
        self._model = self._newest = self._file.model
        self._flat = self._fitting(self._model)

    @staticmethod
    def check_argument(argument: str) -> tuple[WatchedFile, str]:
        """The file, and the actions that are named after it. The service calls this as it starts."""
        name, _, actions = (argument, "", "") if Path(argument).is_file() else argument.partition("#")
        if not name:
            raise InputError("the policy onnx needs a file, as in onnx:model.onnx")
        path = Path(name).expanduser().absolute()
        file = _FILES[path] = _FILES.get(path) or WatchedFile(path)
        return file, actions

    @property
    def notice(self) -> str:
        fault = self._file.fault or self._misfit
        return f"the earlier model goes on deciding: {fault}" if fault else self._guess

    def act(self, observation: Any, blocks: int, explore: bool) -> Proposal[Any]:
        if (newest := self._file.model) is not self._newest:
            self._newest = newest
            try:
                self._flat, self._model, self._misfit = self._fitting(newest), newest, ""
            except InputError as error:
                self._misfit = str(error)
        flat = self._flat
        output = self._model(flat.features(observation, blocks))
        if not np.isfinite(output).all():
            raise ValueError("the model's output is not finite")
        # Q-values or logits, in place of the action.
        return flat.allocate(output if output.size == flat.actions else output.reshape(flat.rows, -1).argmax(1))

    def _fitting(self, model: Model) -> Flat:
        """The actions that the user or the file names; else the first of the problem's that have the model's shape."""
        named, shapes, fitting = self._actions or model.actions, [], {}
        for name in [named] if named else problem_type(self._context.problem.spec.problem).encodings:
            with suppress(*() if named else [InputError]):
                flat = Flat(self._context, name)
                fits = model.inputs == flat.inputs and model.outputs in (flat.actions, flat.rows * flat.space.actions)
                if fits and (flat.space.discrete or not model.discrete):
                    fitting[name] = flat
                shapes.append(f"{name!r} has {flat.inputs} and {flat.actions}")
        if fitting:
            (name, flat), *others = fitting.items()
            hint = f"the model is served with the actions {name!r}; if it was trained with others, name them, as in"
            self._guess = f"{hint} onnx:FILE#{others[0][0]}" if others else ""
            return flat
        outputs = f"{model.outputs} outputs{' (whole numbers)' * model.discrete}"
        raise InputError(f"the model has {model.inputs} inputs and {outputs}; for this cell, {', '.join(shapes)}")


def _watch(reference: "weakref.ref[WatchedFile]") -> None:
    while file := reference():
        file.poll()
        del file
        time.sleep(POLL_SECONDS)


def _weight_files(path: Path) -> list[Path]:
    """Torch exports `model.onnx.data` beside `model.onnx`, and a model that is renamed still refers to it."""
    return sorted(path.parent.glob("*[._]data"))


def _stamp(path: Path) -> list[tuple[int, ...]]:
    try:
        statuses = [file.stat() for file in (path, *_weight_files(path)) if file.is_file()]
    except OSError:
        return []
    return [(status.st_ino, status.st_size, status.st_mtime_ns) for status in statuses]
