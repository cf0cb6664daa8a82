"""Reads the configs that runs and users have saved."""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from envs.classes import refuse_code_from
from envs.errors import ConfigError, require
from experiments.folder import CONFIG_FILE, find_checkpoint, run_around


def to_repeat(path: Path) -> dict[str, Any]:
    """A config for a new run. An earlier run's W&B settings, ranks and games stay behind."""
    data, path = read_config(path), path.expanduser()
    if run_around(path / CONFIG_FILE if path.is_dir() else path):
        return {
            k: x
            for k, x in data.items()
            if not re.match(r"(track|ranks|games_dir)$|wandb_", str(k))
        }
    return data


def read_config(path: Path) -> dict[str, Any]:
    """A saved config, or that of a run folder, as plain data."""
    path = path.expanduser()
    path = path / CONFIG_FILE if path.is_dir() else path
    try:
        data: Any = OmegaConf.to_container(
            OmegaConf.load(io.BytesIO(path.read_bytes())), resolve=False
        )
    except (OSError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise ConfigError(f"cannot read the config {path}: {error}") from None
    require(isinstance(data, dict), f"{path} does not hold a config")
    if run := run_around(path):
        refuse_code_from(run, data)
    return dict(data)


def saved_policy(data: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that lie beside the weights of `init_from`."""
    return read_config(find_checkpoint(str(data["init_from"])) / "policy.json")
