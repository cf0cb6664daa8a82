"""Builds and wraps Gymnasium's envs from settings."""

import random
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv, VectorWrapper

from envs.classes import find_class
from envs.errors import ConfigError, require
from envs.hosting.gym.adapter import SPACES, layers, seed_spaces
from envs.settings import loose_keywords

_OURS_INSTEAD = {
    "NormalizeObservation": "every built-in network standardises its inputs",
    "NormalizeReward": "ppo.scale_returns=true does the same",
}


def wrapper_classes(wrappers: Sequence[Any], path: str) -> list[tuple[Any, dict[str, Any]]]:
    """The class and keywords of each wrapper: a name, or a mapping with the name as `_target_`."""
    found = []
    for number, wrapper in enumerate(wrappers):
        key = f"{path}.wrappers[{number}]"
        settings = dict(wrapper) if isinstance(wrapper, Mapping) else {"_target_": wrapper}
        name = settings.pop("_target_", None)
        require(isinstance(name, str), f"{key} must name a class, by itself or as _target_")
        bases = (gymnasium.Wrapper, VectorWrapper)
        cls = find_class(name, key, "a Gymnasium wrapper", lambda x: issubclass(x, bases))  # noqa: B023
        found.append((cls, loose_keywords(cls, settings, key, skip=1)))
    return found


def wrapped(env: Any, wrappers: Sequence[Any], path: str) -> Any:
    """An env inside its wrappers, with its spaces seeded from the global generator."""
    for cls, keywords in wrapper_classes(wrappers, path):
        kinds = ["a single env", "a vector env"]
        wraps, given = kinds[issubclass(cls, VectorWrapper)], kinds[isinstance(env, VectorEnv)]
        require(wraps == given, f"{path}.wrappers: {cls.__name__} wraps {wraps}, not {given}")
        env = cls(env, **keywords)
    for layer in layers(env):
        for base in type(layer).__mro__:
            if base.__module__.startswith("gymnasium.") and base.__name__ in _OURS_INSTEAD:
                raise ConfigError(
                    f"{base.__name__} keeps statistics that evaluation and checkpoints would lack, "
                    f"so scores would be wrong. Leave it out: {_OURS_INSTEAD[base.__name__]}"
                )
    for name in SPACES:  # a class may share one among all its envs
        with suppress(AttributeError):
            setattr(env.unwrapped, name, deepcopy(getattr(env.unwrapped, name)))
    seed_spaces(env, random.getrandbits(31))
    return env


def registered(
    name: str, kwargs: Mapping[str, Any], count: int, path: str, *, vectorized: bool
) -> Any:
    """A single env by its id, or a vector env of `count` if that is wanted or is all there is."""
    try:
        module, _, own = name.rpartition(":")
        if module:
            __import__(module)
        spec = gymnasium.registry.get(own)
        if vectorized or (spec and spec.entry_point is None):
            return gymnasium.make_vec(own, count, "vector_entry_point", **kwargs)
        return gymnasium.make(own, **kwargs)
    except gymnasium.error.UnregisteredEnv as error:
        hint = f"If a module registers it, write {path}.id=MODULE:{own}"
        raise ConfigError(f"{path}.id: {str(error).strip()} {hint}") from None
    except (gymnasium.error.Error, ModuleNotFoundError) as error:
        raise ConfigError(f"{path}.id={name}: {error}") from None
    except TypeError as error:
        if "unexpected keyword argument" not in str(error):
            raise
        raise ConfigError(f"{path}.kwargs: {str(error).partition(' was raised')[0]}") from None
