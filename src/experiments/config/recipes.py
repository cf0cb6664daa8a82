"""Chooses the network that suits an env, and the recipe for the two."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from hydra.core.global_hydra import GlobalHydra

from agents.nets.config import KINDS
from envs.config import EnvConfig

if TYPE_CHECKING:
    from envs.spaces import Spaces


def suited_kind(spaces: "Spaces") -> str:
    """The encoder for what an env shows."""
    if spaces.images:
        return "cnn"
    return "mlp" if spaces.global_features and not spaces.entities else "roguenet"


def tuned(env: EnvConfig, algo: str) -> dict[str, str]:
    """An env's own recipes by kind of network, the default first. Hydra must be running."""
    options = GlobalHydra.instance().config_loader().get_group_options(f"recipe/{env.name}")
    return {kind: f"{env.name}/{algo}-{kind}" for kind in KINDS if f"{algo}-{kind}" in options}


def choose(
    env: EnvConfig, algo: str, kind: object, spaces: Callable[[], "Spaces | None"]
) -> tuple[str, str]:
    """A recipe and a kind of network, given the user's kind or `auto`."""
    own = tuned(env, algo)
    if kind == "auto" and own and not (env.kwargs or env.wrappers):
        kind = next(iter(own))
    elif kind == "auto":
        kind = suited_kind(found) if (found := spaces()) else KINDS[0]
    is_sound = kind in KINDS and (kind == "lm") == (algo == "grpo")  # or else a check will say so
    return own.get(str(kind), f"generic/{algo}-{kind}" if is_sound else "none"), str(kind)
