"""From plain data to a `TrainConfig` that is whole, and that has been tried on its env."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agents.grpo.config import require_language_models
from agents.muzero.config import MODEL_KEYS
from agents.nets.config import KINDS
from envs.config import EnvConfig
from envs.errors import require
from envs.registry import default_kwargs, path_kwargs
from envs.settings import build
from experiments.config import variables
from experiments.config.overrides import changed, flatten, named_values
from experiments.config.saved import saved_policy
from experiments.config.schema import OFF_POLICY, SECTION_OF, TrainConfig, is_among
from experiments.folder import is_path

if TYPE_CHECKING:
    from envs.factory import Source
    from envs.spaces import Spaces

WITH_RECIPES = (*OFF_POLICY, "grpo")  # other algorithms take PPO's


def check(
    data: Mapping[str, Any],
    overrides: Sequence[str] = (),
    source: "Source | None" = None,
    *,
    is_new: bool = False,
) -> TrainConfig:
    """Type and check plain data, and refuse overrides that would have no effect.

    Unless it `is_new`, the data was saved, and has already had what its `init_from` brings.
    """
    data, named = deepcopy(dict(data)), named_values(overrides)
    net = data["net"] if named.get("net") in ("roguenet", "cnn", "mlp") else {}
    if net.get("_target_") and net["kind"] != "custom" and "net._target_" not in named:
        net |= {"_target_": None, "kwargs": {}}  # the option replaces a recipe's class
    if (data if is_new else named).get("init_from"):
        data = _inherit(data, named, overrides)
    _fill_in(data, named)
    config = build(TrainConfig, data)
    if config.grpo:
        variables.share_token(config.env)
    is_waiting = not (source or config.env.id)  # for its env, which decides the network
    for key, value in () if is_waiting else flatten(named):
        for unused, why in config.unused().items():
            is_moot = value is not None and is_among(key.split("@")[-1], [unused])
            require(not is_moot, f"{key} has no effect here, as {why}: leave it out")
    for path, env in (("env", config.env), ("eval.env", config.eval and config.eval.env)):
        if not env:
            continue
        if path == "env" or env != config.env:
            (_try_task if config.grpo else spaces_of)(env, source if env.id is None else None, path)
        if env.kind == "built_in":
            env.kwargs = default_kwargs(str(env.id), as_text=bool(config.grpo)) | env.kwargs
            for name in path_kwargs(str(env.id)):
                env.kwargs[name] = env.kwargs[name] and _absolute(env.kwargs[name])
    paths: tuple[tuple[object, str], ...]
    paths = (config, "resume"), (config, "init_from"), (config.clone, "capture")
    paths += (config, "games_dir"), (config.net, "cache_dir")
    is_local: dict[str, Callable[[str], bool]] = {"opponent": is_path, "model": os.path.isdir}
    for owner, name in (*paths, (config.eval, "opponent"), (config.net, "model")):
        if (found := getattr(owner, name, None)) and is_local.get(name, bool)(found):
            setattr(owner, name, _absolute(found))
    return config


def _absolute(path: str) -> str:
    """The working folder may change."""
    return str(Path(path).expanduser().absolute())


def _inherit(
    data: dict[str, Any], named: Mapping[str, Any], overrides: Sequence[str]
) -> dict[str, Any]:
    """Weights bring the settings of their network, unless the user chose another option for it."""
    saved, sections = saved_policy(data), []
    if named.get("net", "roguenet") in KINDS:
        data |= {name: saved.get(name) for name in ("net", "vf_net") if f"net@{name}" not in named}
        kind = (data["net"] or {}).get("kind")
        require(named.get("net", kind) == kind, f"init_from holds net={kind}: leave net= out")
        sections += [r"net\.", r"net=\{", "vf_net[.=]"]
    if saved.get("muzero") and algo_of(data, named) == "muzero":
        own = {key: x for key, x in saved["muzero"].items() if key in MODEL_KEYS}
        data["muzero"] = (data.get("muzero") or {}) | own
        sections += ["muzero[.=]"]
    return changed(data, [x for x in overrides for s in sections if re.match(rf"[+~]*{s}", x)])


def _fill_in(data: dict[str, Any], named: Mapping[str, Any]) -> None:
    """Complete the sections that follow from others."""
    if isinstance(data.get("eval"), dict) and isinstance(data["eval"].get("env"), dict):
        training = build(EnvConfig, data.get("env", {}), "env")
        data["eval"]["env"] = training.changed(data["eval"]["env"])
    if isinstance(vf_net := data.get("vf_net"), dict) and isinstance(data.get("net"), dict):
        kind = data["net"].get("kind", "roguenet")
        vf_net.setdefault("kind", "custom" if vf_net.get("_target_") else kind)
    algo = data["algo"] = algo_of(data, named)
    if algo in OFF_POLICY:
        data |= {name: data.get(name) or {} for name in (algo, "replay")}
    if algo == "grpo":
        data["grpo"] = data.get("grpo") or {}
    if algo in ("clone", *WITH_RECIPES) and "vf_net" not in str(list(named)):
        data["vf_net"] = None


def algo_of(data: Mapping[str, Any], named: Mapping[str, Any]) -> Any:
    """The one that is named, or else the one whose section is set."""
    implied = [algo for algo, section in SECTION_OF.items() if data.get(section)]
    implied += ["grpo"] * (named.get("net") == "lm")
    return implied[0] if implied and "algo" not in named else data.get("algo", "ppo")


def spaces_of(config: EnvConfig, source: "Source | None", path: str) -> "Spaces | None":
    """None while the env has yet to be given from Python."""
    from envs.factory import EnvFactory

    return EnvFactory(config, source, path=path).spaces() if source or config.id else None


def _try_task(config: EnvConfig, source: "Source | None", path: str) -> None:
    from envs.factory import EnvFactory

    require_language_models()
    if source or config.id:
        EnvFactory(config, source, path=path).task().close()
