"""From overrides to a checked `TrainConfig`.

Hydra composes untyped: the schema's defaults, then the recipe, then group options, then overrides.
Checking the result afterwards catches what Hydra's own typing lets through, such as `+optim.lrr=1`.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_module
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from envs.errors import ConfigError, require
from envs.registry import BUILT_IN
from envs.settings import build
from experiments.config.schema import TrainConfig
from experiments.folder import CONFIG_FILE, default_folder

PACKAGE, PRIMARY = "experiments.conf", "config"
_GROUPS = ("env", "net", "optim", "ppo", "rollout", "eval", "recipe", "sweep")
_RESUMABLE = (
    *("resume", "total_timesteps", "max_train_time", "eval", "checkpoint", "env.validate"),
    *("cuda", "device", "threads", "fused_kernels", "cuda_graphs", "cuda_empty_cache"),
    *("torch_deterministic", "optim.micro_bs", "rollout.groups"),
)


def _recipe_for(env: str) -> str:
    name = f"{env}/ppo"
    return name if files(PACKAGE).joinpath("recipe", f"{name}.yaml").is_file() else "none"


ConfigStore.instance().store("schema", asdict(TrainConfig()))
OmegaConf.register_new_resolver("recipe_for", _recipe_for, replace=True)
OmegaConf.register_new_resolver(
    "run_folder", lambda *x: str(default_folder(*x)), replace=True, use_cache=True
)


def load_config(
    source: Sequence[str] | str | os.PathLike[str] = (), overrides: Sequence[str] = ()
) -> TrainConfig:
    """A config from overrides as on the command line, or from a saved config or run folder.

    Args:
        source: overrides such as `["env=snake", "optim.lr=1e-3"]`, or a path.
        overrides: changes to single values, after a path.
    """
    if isinstance(source, str | os.PathLike):
        return check(_changed(read_config(Path(source)), overrides), overrides)
    arguments = for_hydra([*source, *overrides])
    running = GlobalHydra.instance().hydra  # the caller may be a Hydra app
    GlobalHydra.instance().clear()
    try:
        with initialize_config_module(PACKAGE, version_base="1.3"):
            return from_hydra(compose(PRIMARY, arguments), arguments)
    except HydraException as error:
        raise ConfigError(str(error).split("\nConfig search path")[0].strip()) from None
    finally:
        GlobalHydra.instance().hydra = running


def for_hydra(arguments: Iterable[str]) -> list[str]:
    """Rewrite arguments so that Hydra passes every key on to `check`, known or not."""
    rewritten = []
    for argument in arguments:
        match = re.fullmatch(r"\+{0,2}([A-Za-z_][\w.]*)=(.*)", argument, re.DOTALL)
        key, value = match.groups() if match else ("hydra", "")
        if key == "env.id" and value in BUILT_IN:
            key = "env"  # which brings its recipe
        if key.split(".")[0] == "hydra":
            rewritten.append(argument)
        elif key in _GROUPS and not value.startswith("{"):
            rewritten.append(f"{key}={'none' if value == 'null' else value}")
        else:
            if value.startswith("{") and key.endswith(("relpos_encoding", "translation")):
                rewritten.append(f"++{key}=null")  # or it would be merged into the recipe's
            is_text = key in ("name", "data_dir", "resume", "init_from") and value != "null"
            if is_text and not re.search(r"""[,'"\\]|\$\{""", value):
                value = f"'{value}'"  # so that 1e3, spaces and accents stay as typed
            rewritten.append(f"++{key}={value}")
    return rewritten


def from_hydra(composed: DictConfig, overrides: Sequence[str]) -> TrainConfig:
    """The config that Hydra composed, or with `resume` the saved one and the overrides."""
    try:
        data: Any = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise ConfigError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
    if not data.get("resume"):
        return check(data, overrides)
    saved = read_config(Path(str(data["resume"])))
    resumed = _changed(saved, overrides)
    before = dict(_flatten(saved))
    for key, value in _flatten(resumed):
        allowed = any(key == free or key.startswith(f"{free}.") for free in _RESUMABLE)
        require(
            allowed or before.get(key) == value,
            f"{key} cannot change in a resumed run: use init_from= to start a new one from it",
        )
    return check(resumed, overrides)


def check(data: Mapping[str, Any], overrides: Sequence[str] = ()) -> TrainConfig:
    """Type and check plain data, and refuse overrides that would have no effect."""
    config = build(TrainConfig, data)
    unused = config.unused()
    for key, value in _flatten(_values(overrides)):
        if key in unused and value is not None:
            raise ConfigError(f"{key} has no effect here, as {unused[key]}: leave it out")
    return config


def read_config(path: Path) -> dict[str, Any]:
    """A saved config, or that of a run folder, as plain data."""
    path = path / CONFIG_FILE if path.is_dir() else path
    try:
        data = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise ConfigError(f"cannot read the config {path}: {error}") from None
    require(isinstance(data, dict), f"{path} does not hold a config")
    return dict(data)


def _values(overrides: Sequence[str]) -> dict[str, Any]:
    """The overrides that are not about Hydra itself, by key."""
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    return {o.key_or_group: o.value() for o in parsed if not re.match(r"hydra\b", o.key_or_group)}


def _changed(data: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Plain data with overrides applied. OmegaConf would expand what a saved `${...}` names."""
    data = yaml.safe_load(yaml.safe_dump(data))
    for key, value in _values(for_hydra(overrides)).items():
        if key == "eval" and value == "none":
            value = None  # noqa: PLW2901
        is_option = key in _GROUPS and isinstance(value, str)
        require(not is_option, f"{key}={value} cannot apply to a saved config: name single keys")
        for full_key, leaf in _flatten({key: value}):
            *sections, last = full_key.split(".")
            node = data
            for section in sections:
                node[section] = node[section] if isinstance(node.get(section), dict) else {}
                node = node[section]
            node[last] = leaf
    return data


def _flatten(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in data.items():
        if isinstance(value, Mapping) and value:
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
