"""Merges settings: flags first, then SLOTWISE_* variables, then the file."""

from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import BaseModel
from pydantic_settings import BaseSettings, EnvSettingsSource

from slotwise.controller.errors import validated
from slotwise.controller.settings.judge import keep_key_with_its_url
from slotwise.controller.settings.state import StateSettings
from slotwise.controller.settings.toml import read_toml

M = TypeVar("M", bound=BaseModel)


def load_settings(model: type[M], config: Path | None = None, **flags: Any) -> M:
    """A flag that is None was not given. An unknown key in the file is an error."""
    source = EnvSettingsSource(cast(type[BaseSettings], model), env_prefix="SLOTWISE_", env_ignore_empty=True)
    given = {name: value for name, value in flags.items() if value is not None}
    layers = [read_toml(config) if config else {}, source(), given]
    keep_key_with_its_url(layers)
    merged = {name: value for layer in layers for name, value in layer.items()}
    return validated(model, merged, f"settings ({config}, variables and flags)" if config else "settings")


def find_state_dir(config: Path | None, flag: Path | None) -> Path:
    """The file may be a run's or a service's, so only this one key is read. Flags and variables still come first."""
    settings = load_settings(StateSettings, state_dir=flag)
    if config and "state_dir" not in settings.model_fields_set:
        settings = load_settings(StateSettings, state_dir=read_toml(config).get("state_dir"))
    return settings.state_dir
