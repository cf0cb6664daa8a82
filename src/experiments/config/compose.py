"""From overrides to a checked `TrainConfig`.

Hydra composes untyped: the schema's defaults, then the recipe, then group options, then overrides.
The recipe depends on the env and the network, so it is chosen from a first pass without one.
Checking the result afterwards catches what Hydra's own typing lets through, such as `+optim.lrr=1`.
"""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, is_dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra import compose, initialize_config_module
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigSource
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from envs.classes import name_of
from envs.config import EnvConfig
from envs.errors import ConfigError, require
from envs.registry import BUILT_IN
from envs.settings import build
from experiments.config import recipes, variables
from experiments.config.checking import WITH_RECIPES, algo_of, check, spaces_of
from experiments.config.overrides import changed, differing, for_hydra, named_values
from experiments.config.own import PACKAGE, PRIMARY, check_added, keys_of, own_folder
from experiments.config.saved import read_config, saved_policy, to_repeat
from experiments.config.schema import RESUMABLE, TrainConfig, is_among
from experiments.config.trust import vetted
from experiments.folder import default_folder

if TYPE_CHECKING:
    from envs.factory import Source

_ORIGIN = "_origin"  # where a config keeps its overrides, and what they gave
Edit = Callable[[dict[str, Any]], None]  # changes composed data as a user changed a config by hand

# Hydra would miss a `# @package` line that follows a byte order mark.
_read_header = ConfigSource._get_header_dict
ConfigSource._get_header_dict = staticmethod(lambda text: _read_header(text.lstrip("\ufeff")))  # type: ignore[method-assign,assignment]
ConfigStore.instance().store("schema", asdict(TrainConfig()))
OmegaConf.register_new_resolver(
    "run_folder", lambda *x: str(default_folder(*x)), replace=True, use_cache=True
)
OmegaConf.register_new_resolver("variable", variables.variable, replace=True)


def load_config(
    source: Sequence[str] | str | os.PathLike[str] = (),
    overrides: Sequence[str] = (),
    *,
    config_dir: str | os.PathLike[str] | None = None,
) -> TrainConfig:
    """A config from overrides as on the command line, or from a saved config or run folder.

    Args:
        source: overrides such as `["env=snake", "optim.lr=1e-3"]`, or a path.
        overrides: changes to single values, after a path.
        config_dir: a folder of more options and recipes, as `--config-dir` names.
    """
    if isinstance(source, str | os.PathLike):
        require(not config_dir, "config_dir has no effect on a saved config: leave it out")
        return _saved(changed(to_repeat(Path(source)), overrides), overrides)
    folder = own_folder(config_dir) if config_dir else None
    config = _composed([*source, *overrides], folder)
    vars(config)[_ORIGIN] = [*source, *overrides], folder, asdict(config)
    return config


def as_edited(config: TrainConfig) -> dict[str, Any]:
    """`asdict` with any attributes that were set by mistake, so that `build` can name them."""

    def plain(value: Any) -> Any:
        if not is_dataclass(value):
            return deepcopy(value)
        return {name: plain(x) for name, x in vars(value).items() if name != _ORIGIN}

    require(isinstance(config, TrainConfig), f"expected a load_config(...), not {config!r:.100}")
    return dict(plain(config))


def with_env(config: TrainConfig, env: "Source") -> TrainConfig:
    """A config for an env that is given from Python. It keeps what was named or changed by hand."""
    require(callable(env), f"env must be a class or function that builds envs, not {env!r:.100}")
    data, name = as_edited(config), name_of(env)
    overrides, folder, composed = vars(config).get(_ORIGIN, ([], None, None))
    named = named_values(for_hydra(overrides))
    is_open = composed and not named.keys() & {"resume", "config", "env.id"}
    if is_open and named.get("env", "custom") not in BUILT_IN:
        overrides = overrides if "env" in named else ["env=custom", *overrides]
        data = asdict(_composed(overrides, folder, env, partial(_carry_edits, composed, data)))
    require(
        data["env"]["id"] in (None, name),
        f"the config names the env {data['env']['id']}, but fit was given another: use env=custom",
    )
    data["env"] |= {"kind": "custom", "id": name}
    return build(TrainConfig, data)


def _carry_edits(before: Any, after: Any, target: dict[str, Any]) -> None:
    for key, value in after.items():
        if all(isinstance(x, dict) for x in (value, before.get(key), target.get(key))):
            _carry_edits(before[key], value, target[key])
        elif key not in before or value != before[key]:
            target[key] = value


def _composed(
    overrides: Sequence[str],
    folder: Path | None,
    env: "Source | None" = None,
    edit: Edit | None = None,
) -> TrainConfig:
    arguments = for_hydra(overrides)
    running = GlobalHydra.instance().hydra  # the caller may be a Hydra app
    GlobalHydra.instance().clear()
    try:
        with initialize_config_module(PACKAGE, version_base="1.3"):
            if folder:  # `hydra.searchpath` would hide its recipes from `recipes.tuned`
                loader: Any = GlobalHydra.instance().config_loader()
                path = loader.get_search_path()
                path.prepend("command-line", f"file://{folder}", "schema")
                loader.repository.initialize_sources(path)
            return from_hydra(compose(PRIMARY, arguments), arguments, env, edit)
    except HydraException as error:
        raise explained(error) from None
    finally:
        GlobalHydra.instance().hydra = running


def explained(error: HydraException | OmegaConfBaseException) -> ConfigError:
    """The library's complaint, without its search path and object types."""
    if isinstance(error, OmegaConfBaseException):
        cause = str(error).splitlines()[0].rpartition("resolving interpolation: ")[2]
        return ConfigError(f"{error.full_key}: {cause}")
    text = str(error).split("\nConfig search path")[0].replace("\n\t", " ").replace("\n\n", "\n")
    if group := re.match(r"force-add of config groups.*'\+(\+.*)'", text):
        return ConfigError(f"a group of your own is added with a plus: {group[1]}")
    return ConfigError(f"{text.strip()} {error.__cause__ or ''}".strip())


def from_hydra(
    composed: DictConfig,
    overrides: Sequence[str],
    env: "Source | None" = None,
    edit: Edit | None = None,
) -> TrainConfig:
    """The config that Hydra composed, with its recipe, or a saved one that it names."""
    check_added(composed, overrides)
    data = _plain(composed, edit)
    source = data.pop("config", None)
    if data.get("resume"):
        require(not source, "config= contradicts resume=, which has the run's own config")
        return _resumed(Path(str(data["resume"])), overrides)
    if source:
        if (sweep := named_values(overrides).get("sweep")) and not keys_of("sweep", sweep):
            overrides = [x for x in overrides if not x.startswith("sweep=")]  # it only has axes
        data = changed(to_repeat(Path(str(source))), overrides)
        del data["config"]
        return _saved(data, overrides)
    section = build(EnvConfig, data.get("env"), "env")
    section.id = section.id or (name_of(env) if env else None)  # which may have a recipe
    net = data["net"] if isinstance(data.get("net"), dict) else {}
    kind = "custom" if net.get("kind") == "auto" and net.get("_target_") else net.get("kind")
    algo = algo_of(data, named_values(overrides))
    if data.get("init_from"):
        saved = (saved_policy(data).get("net") or {}).get("kind")
        kind, verb = saved if kind == "auto" else kind, "needs" if saved == "lm" else "cannot take"
        require(
            (saved == "lm") == (algo == "grpo"),
            f"init_from holds net={saved}, which {verb} algo=grpo",
        )

    def with_recipe(name: str) -> Any:
        return _plain(compose(PRIMARY, [*overrides, f"recipe={name}"]), edit)

    kind = "lm" if algo == "grpo" and kind == "auto" else kind
    is_open, own = data.pop("recipe", None), recipes.tuned(section, "ppo")
    require(not isinstance(is_open, dict), "a recipe's first line must be: # @package _global_")
    if is_open and own and section.kind != "built_in":  # its wrappers hold for any network
        section.wrappers = with_recipe(next(iter(own.values())))["env"]["wrappers"]
    recipe, kind = recipes.choose(
        section,
        algo if algo in WITH_RECIPES else "ppo",
        kind,
        lambda: spaces_of(section, env, "env"),
    )
    if is_open:
        data = with_recipe(recipe)
        data["env"]["wrappers"] = section.wrappers
    if isinstance(data.get("net"), dict):
        data["net"]["kind"] = kind
    return check(data, overrides, env, is_new=True)


def _plain(composed: DictConfig, edit: Edit | None) -> Any:
    try:
        data: Any = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise explained(error) from None
    if edit:
        edit(data)
    return data


def _resumed(run: Path, overrides: Sequence[str]) -> TrainConfig:
    saved = read_config(run)
    # That section is written last. Defaults must not stand in for what a broken copy has lost.
    require("checkpoint" in saved, f"the config of {run} is cut short: it has no `checkpoint`")
    resumed = changed(saved, overrides)
    for key in differing(saved, resumed):
        require(
            is_among(key, RESUMABLE),
            f"{key} cannot change in a resumed run: use init_from= to start a new one from it",
        )
    return _saved(resumed, overrides)


def _saved(data: Mapping[str, Any], overrides: Sequence[str]) -> TrainConfig:
    return check(vetted(data, named_values(overrides)), overrides)
