"""Where checkpoints, labels and logs are kept."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from slotwise.controller.core.spec import Strict

# No shell expands ~ in a file or in --flag=~/x. Path.expanduser would raise at an unknown user's name.
UserPath = Annotated[Path, AfterValidator(lambda path: Path(os.path.expanduser(path)))]  # noqa: PTH111


def default_state_dir() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "slotwise"


class StateSettings(Strict):
    state_dir: UserPath = Field(default_factory=default_state_dir)
