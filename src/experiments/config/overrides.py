"""Overrides in Hydra's `key=value` grammar."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import fields
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from envs.errors import ConfigError, require
from envs.registry import BUILT_IN
from experiments.config.schema import TrainConfig

SECTIONS = ("env", "net", "optim", "ppo", "rollout", "eval")
_GROUPS = (*SECTIONS, "recipe", "sweep")
_FIELDS = {field.name for field in fields(TrainConfig)}
_TEXTS = ("name", "trial", "wandb_project_name", "wandb_entity", "wandb_group", "title")
_PATHS = (
    "runs",
    "csv",
    "png",
    "data_dir",
    "resume",
    "init_from",
    "config",
    "checkpoint",
    "source",
    "out",
    "video",
    "capture",
    "opponent",
    "clone.capture",
    "eval.opponent",
    "games",
    "games_dir",
    "backend_url",
    "net.model",
    "net.cache_dir",
    "env.kwargs.engine",
)


def for_hydra(arguments: Iterable[str]) -> list[str]:
    """Rewrite arguments so that Hydra passes every key on to be checked, known or not."""
    rewritten: list[str] = []
    options: dict[str, str] = {}
    for argument in arguments:
        match = re.fullmatch(r"\+{0,2}([A-Za-z_][\w.]*)=(.*)", argument, re.DOTALL)
        key, value = match.groups() if match else ("hydra", "")
        if key == "env.id" and value in BUILT_IN:
            key = "env"  # which brings its recipe
        if key in ("hf_token", "net.hf_token"):  # Hydra and trackers would write it down
            os.environ["HF_TOKEN"] = value
        elif key.split(".")[0] == "hydra":
            require(key != "hydra.searchpath", "name a config folder with --config-dir instead")
            rewritten.append(argument)
        elif key in _GROUPS and not value.startswith("{"):
            value = "none" if value == "null" else value
            is_name = not re.fullmatch(r"[-+.\d][-+.,\de]*|true|false|inf|nan|", value.lower())
            require(is_name, f"{key}={value} must name an option of {key}: --help lists them")
            earlier = options.setdefault(key, value)
            require(key != "env" or earlier == value, f"env={earlier} contradicts env={value}")
            options[key] = value
            rewritten.append(f"{key}={value}")
        else:
            if value.startswith("{") and key.endswith(("relpos_encoding", "translation")):
                rewritten.append(f"++{key}=null")  # or it would be merged into the recipe's
            require(value or key not in _PATHS, f"{key}= names no path")
            if (
                key in (*_TEXTS, *_PATHS)
                and value != "null"
                and not re.search(r"""[,'"\\{]""", value)
            ):
                value = f"'{value}'"  # so that 1e3, spaces and accents stay as typed
            rewritten.append(f"{'+' if is_added(argument) else '++'}{key}={value}")
    for argument in rewritten:
        is_moot = options.get("eval") == "none" and argument.startswith("++eval.")
        require(not is_moot, f"eval=none contradicts {argument[2:]}: drop one of them")
    return rewritten


def is_added(override: str) -> bool:
    """Whether it has the form that adds a group of the user's own, as `+experiment=a` does."""
    found = re.match(r"\+(\w+)=", override)
    return bool(found and found[1] not in (*_FIELDS, "config"))


def named_values(overrides: Sequence[str]) -> dict[str, Any]:
    """The value of each override that is not about Hydra itself, by key."""
    try:
        parsed = OverridesParser.create().parse_overrides(list(overrides))
    except HydraException as error:
        raise ConfigError(f"expected key=value: {error}") from None
    return {
        o.get_key_element().lstrip("+~"): o.value()
        for o in parsed
        if not re.match(r"hydra\b", o.key_or_group)
    }


def changed(data: Mapping[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Plain data with overrides applied. OmegaConf would expand any `${...}` in the data."""
    result = deepcopy(dict(data))
    for override in sorted(for_hydra(overrides), key=lambda text: not text.startswith("env=")):
        require(not override.startswith("~"), f"{override} does not apply here: set it to null")
        for key, value in flatten(named_values([override])):
            if key == "env" and isinstance(value, str):
                new = {"id": value} if value in BUILT_IN else {"kind": value, "id": None}
                field = next(iter(new))
                is_same = dict(flatten(result)).get(f"env.{field}") == value
                result["env"] = result["env"] if is_same else new
                continue
            is_option = key in _GROUPS and isinstance(value, str)
            require(
                not is_option or override == "eval=none",
                f"{override} does not apply to a saved config: name single keys",
            )
            *sections, last = key.split(".")
            node = result
            for section in sections:
                node[section] = node[section] if isinstance(node.get(section), dict) else {}
                node = node[section]
            node[last] = None if is_option else value
    return result


def flatten(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The dotted key and value of each leaf."""
    for key, value in data.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def differing(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """The dotted keys whose values are not the same in two configs."""
    old, new = dict(flatten(before)), dict(flatten(after))
    return [key for key in old | new if old.get(key) != new.get(key)]
