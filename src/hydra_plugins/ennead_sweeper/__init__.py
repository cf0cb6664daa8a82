"""Ennead's sweeper, for Hydra to find. Every Hydra app imports this, so it loads nothing more."""

from typing import Any

from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class EnneadSweeper(Sweeper):
    """See `experiments.sweeping.sweep`."""

    def __init__(self, **_settings: Any) -> None:
        """They are read from the config, where they are checked."""

    def setup(
        self,
        *,
        hydra_context: HydraContext,
        task_function: TaskFunction,  # noqa: ARG002 (jobs have their own)
        config: DictConfig,
    ) -> None:
        self._context, self._config = hydra_context, config

    def sweep(self, arguments: list[str]) -> None:
        from experiments.command import plain_errors
        from experiments.sweeping.sweep import sweep

        with plain_errors():
            sweep(self._context, self._config, arguments)
