"""From overrides to a checked `TrainConfig`.

Hydra composes untyped: the schema's defaults, then the recipe, then group options, then overrides.
Checking the result afterwards catches what Hydra's own typing lets through, such as `+optim.lrr=1`.
"""

import io
import os
import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_module
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from envs.errors import ConfigError, require
from envs.registry import make_env
from envs.settings import build
from experiments.config.overrides import changed, flatten, for_hydra, named_values
from experiments.config.schema import EnvConfig, TrainConfig
from experiments.folder import CONFIG_FILE, default_folder, find_checkpoint

PACKAGE, PRIMARY = "experiments.conf", "config"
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
        return check(changed(read_config(Path(source)), overrides), overrides)
    arguments = for_hydra([*source, *overrides])
    running = GlobalHydra.instance().hydra  # the caller may be a Hydra app
    GlobalHydra.instance().clear()
    try:
        with initialize_config_module(PACKAGE, version_base="1.3"):
            return from_hydra(compose(PRIMARY, arguments), arguments)
    except HydraException as error:
        raise explained(error) from None
    finally:
        GlobalHydra.instance().hydra = running


def explained(error: HydraException | OmegaConfBaseException) -> ConfigError:
    """The library's complaint, without its search path and object types."""
    if isinstance(error, OmegaConfBaseException):
        return ConfigError(f"{error.full_key}: {str(error).splitlines()[0]}")
    text = str(error).split("\nConfig search path")[0].replace("\n\t", " ").replace("\n\n", "\n")
    return ConfigError(f"{text.strip()} {error.__cause__ or ''}".strip())


def from_hydra(composed: DictConfig, overrides: Sequence[str]) -> TrainConfig:
    """The config that Hydra composed, or a saved one that it names, with the overrides."""
    try:
        data: Any = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise explained(error) from None
    source = data.pop("config", None)
    if data.get("resume"):
        require(not source, "config= contradicts resume=, which has the run's own config")
        return _resumed(read_config(Path(str(data["resume"]))), overrides)
    if source:
        data = changed(read_config(Path(str(source))), overrides)
        del data["config"]
    return check(data, overrides)


def _resumed(saved: dict[str, Any], overrides: Sequence[str]) -> TrainConfig:
    resumed = changed(saved, overrides)
    before, after = dict(flatten(saved)), dict(flatten(resumed))
    for key in before | after:
        is_free = any(key == free or key.startswith(f"{free}.") for free in _RESUMABLE)
        require(
            is_free or before.get(key) == after.get(key),
            f"{key} cannot change in a resumed run: use init_from= to start a new one from it",
        )
    return check(resumed, overrides)


def check(data: Mapping[str, Any], overrides: Sequence[str] = ()) -> TrainConfig:
    """Type and check plain data, and refuse overrides that would have no effect."""
    data, named = deepcopy(dict(data)), named_values(overrides)
    # Weights bring the settings of their network, unless the user chose another option for it.
    if named.get("init_from") and named.get("net", "roguenet") == "roguenet":
        saved = read_config(find_checkpoint(str(data["init_from"])) / "policy.json")
        data |= {name: saved.get(name) for name in ("net", "vf_net") if f"net@{name}" not in named}
        data = changed(data, [x for x in overrides if re.match(r"\+*(net\.|net=\{|vf_net[.=])", x)])
    if isinstance(data.get("eval"), dict) and isinstance(data["eval"].get("env"), dict):
        training = build(EnvConfig, data.get("env", {}), "env")
        data["eval"]["env"] = training.changed(data["eval"]["env"])
    config = build(TrainConfig, data)
    unused = config.unused()
    for key, value in flatten(named):
        if key in unused and value is not None:
            raise ConfigError(f"{key} has no effect here, as {unused[key]}: leave it out")
    for path, env in (("env", config.env), ("eval.env", config.eval and config.eval.env)):
        if env:
            make_env(env.id, env.kwargs, 1, path).close()
    for name in ("resume", "init_from"):  # Hydra may change the working folder
        if folder := getattr(config, name):
            setattr(config, name, str(Path(folder).expanduser().absolute()))
    return config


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
    return dict(data)
