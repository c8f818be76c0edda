"""Where checkpoints, labels and logs are kept."""

import os
from pathlib import Path

from pydantic import Field

from slotwise.controller.core.spec import Strict


def default_state_dir() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "slotwise"


class StateSettings(Strict):
    state_dir: Path = Field(default_factory=default_state_dir)
