"""A user's config folder, and the groups that it adds."""

import os
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from hydra import compose
from omegaconf import DictConfig, OmegaConf

from envs.errors import require
from experiments.config.overrides import SECTIONS, flatten, is_added, named_values

PACKAGE, PRIMARY = "experiments.conf", "config"
_SWEEPS = "experiments.sweeps"


def own_folder(name: str | os.PathLike[str]) -> Path:
    """Hydra looks there last, so it must not repeat a built-in name."""
    folder = Path(name).expanduser().absolute()
    require(folder.is_dir(), f"the config folder {folder} does not exist")
    for root in (Path(str(files(x))) for x in (PACKAGE, _SWEEPS)):
        for file in root.glob("*/**/*.yaml"):
            own = folder / file.relative_to(root)
            is_hidden = own.exists() and not own.samefile(file)
            require(not is_hidden, f"{own} would lose to the built-in one: give it another name")
    return folder


def check_added(composed: DictConfig, overrides: Sequence[str]) -> None:
    """Hydra puts an added group last. Refuse one that would undo an option that is named."""
    if not (added := [x for x in overrides if is_added(x)]):
        return
    names, after = " ".join(added), _keys(composed)
    is_saved = after.get("config") or after.get("resume")
    require(not is_saved, f"{names} does not apply to a saved config: name single keys")
    for group in named_values(added):
        is_nested = any(key.startswith(f"{group}.") for key in after)
        require(not is_nested, f"the first line of {names} must be: # @package _global_")
    before = _keys(compose(PRIMARY, [x for x in overrides if x not in added]))
    for group, option in named_values(overrides).items():
        for key in keys_of(group, option) if group in SECTIONS and isinstance(option, str) else ():
            is_open = key == "env.id" and before[key] is None
            require(
                is_open or after.get(key, ...) == before.get(key, ...),
                f"{names} and {group}={option} both set {key}: drop one, or name that key itself",
            )


def keys_of(group: str, option: str) -> list[str]:
    """The keys of a run that an option lists."""
    return list(_keys(compose(None, [f"+{group}={option}", f"hydra.searchpath=[pkg://{_SWEEPS}]"])))


def _keys(config: DictConfig) -> dict[str, Any]:
    data: Any = OmegaConf.to_container(config)
    return dict(flatten(data))
