"""What a tracker must do, and the guard that keeps its failures away from training."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from envs.extras import require_extra
from experiments.config.schema import TrainConfig
from experiments.folder import cause_of

_INTERRUPTED = 255  # the exit code that W&B shows as killed
_log = logging.getLogger(__name__)


class Tracker(Protocol):
    """Follows one run."""

    where: str  # the user can look

    def log(self, metrics: Mapping[str, float], video: Path | None) -> None:
        """Take a line of metrics, which holds its `step`."""

    def conclude(self, summary: Mapping[str, Any], checkpoint: Path, /) -> None:
        """Take the results of a run that has reached its end."""

    def close(self, exit_code: int, /) -> None:
        """Write out all that is waiting."""


@dataclass
class Trackers:
    """Trackers by name. One that fails is reported, and hears no more but `close`."""

    working: dict[str, Tracker] = field(default_factory=dict)

    def log(self, metrics: Mapping[str, float], video: Path | None) -> None:
        """See `Tracker`."""
        self.tell(lambda tracker: tracker.log(metrics, video))

    def tell(self, call: Callable[[Tracker], object]) -> None:
        """Call a function with each."""
        for name in list(self.working):
            tracker = self.working.pop(name)
            with _guarded(name):
                call(tracker)
                self.working[name] = tracker


def check_installed(config: TrainConfig) -> None:
    """Refuse trackers that are missing."""
    if config.tensorboard:
        require_extra("tensorboard", "tensorboard", "tensorboard=true")


@contextmanager
def tracking(config: TrainConfig, folder: Path, step: int) -> Iterator[Trackers]:
    """The trackers that a config asks for, for a run that goes on from `step`."""
    opened: dict[str, Tracker] = {}
    if config.track:
        with _guarded("W&B"):
            from experiments.tracking.weights_and_biases import WeightsAndBiases

            opened["W&B"] = WeightsAndBiases(config, folder)
    if config.tensorboard:
        with _guarded("TensorBoard"):
            from experiments.tracking.tensorboard import TensorBoard

            opened["TensorBoard"] = TensorBoard(config, folder, step)
    if config.backend_url:
        from experiments.tracking.backend import Backend

        opened["backend"] = Backend(config.backend_url, folder)
    exit_code = 1
    try:
        yield Trackers(dict(opened))
        exit_code = 0
    except KeyboardInterrupt:
        exit_code = _INTERRUPTED
        raise
    finally:
        Trackers(opened).tell(lambda tracker: tracker.close(exit_code))


@contextmanager
def _guarded(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _log.warning(
            "%s failed with %s. The run folder still gets everything", name, cause_of(error)
        )
