"""Configs, runs and commands. The functions below are imported on first use, to start quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from experiments.checkpoint import load_policy
    from experiments.config.compose import load_config
    from experiments.results.tables import load_runs
    from experiments.run import fit

__all__ = ["fit", "load_config", "load_policy", "load_runs"]
_MODULES = {
    "fit": "run",
    "load_config": "config.compose",
    "load_policy": "checkpoint",
    "load_runs": "results.tables",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
