"""What is never taken from saved settings, which may be a stranger's."""

import logging
from collections.abc import Mapping
from typing import Any

from envs.errors import require
from envs.registry import USUAL_ENGINE
from experiments.config.overrides import flatten


def refuse_programs(settings: Mapping[str, Any], named: Mapping[str, Any]) -> None:
    """Refuse a chess engine that the user has not named this time."""
    flat = dict(flatten(settings))
    trusted = [USUAL_ENGINE, *[x for key, x in flatten(named) if key.endswith("kwargs.engine")]]
    for key, value in flat.items():
        roles = [flat.get(key.removesuffix("engine") + role) for role in ("coach", "opponent")]
        is_engine = key.endswith("kwargs.engine") and "engine" in roles
        require(
            not is_engine or value in trusted,
            f"saved settings never start a program: if you trust {value!r}, name it as {key}=",
        )


def vetted(settings: Mapping[str, Any], named: Mapping[str, Any]) -> dict[str, Any]:
    """A saved config with overrides applied, less any URL that they did not name."""
    refuse_programs(settings, named)
    if not settings.get("backend_url") or "backend_url" in named:
        return dict(settings)
    logging.getLogger(__name__).warning("a saved backend_url is not used: name it again")
    return {**settings, "backend_url": None}
