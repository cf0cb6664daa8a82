"""Chooses the network that suits an env, and the recipe for the two."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from hydra.core.global_hydra import GlobalHydra

from agents.nets.config import KINDS
from envs.config import EnvConfig

if TYPE_CHECKING:
    from envs.spaces import Spaces

_GENERIC = "generic"


def suited_kind(spaces: "Spaces") -> str:
    """The encoder for what an env shows."""
    if spaces.images:
        return "cnn"
    return "mlp" if spaces.global_features and not spaces.entities else "roguenet"


def choose(env: EnvConfig, kind: object, spaces: Callable[[], "Spaces | None"]) -> tuple[str, str]:
    """A recipe and a kind of network, given the user's kind or `auto`. Hydra must be running."""
    options = GlobalHydra.instance().config_loader().get_group_options(f"recipe/{env.name}")
    tuned = [x for x in KINDS if f"ppo-{x}" in options]
    if kind == "auto" and tuned and not (env.kwargs or env.wrappers):
        kind = tuned[0]
    elif kind == "auto":
        kind = suited_kind(found) if (found := spaces()) else KINDS[0]
    folder = env.name if kind in tuned else _GENERIC
    return (f"{folder}/ppo-{kind}" if kind in KINDS else "none"), str(kind)
