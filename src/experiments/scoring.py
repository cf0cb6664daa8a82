"""What evaluations of envs and of text tasks share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from agents.learner import Metrics
from envs.episodes import Episodes, averages
from envs.factory import EnvFactory
from envs.text import TextTask
from envs.vector import Picture, VecEnv
from experiments.checkpoint import load_weights
from experiments.config.schema import EvalConfig
from experiments.intervals import of_mean, wilson
from experiments.screen import Screen
from experiments.video import Recorder, as_picture

FINAL = "final evaluation"  # the stream of the episodes that a run's summary scores
OUTCOMES = {"win": 1, "draw": 0, "loss": -1}


class Job(NamedTuple):
    """One evaluation."""

    seed: int
    stream: str  # with the seed, it names the episodes
    video: Path | None = None  # a file for the first episode
    capture: tuple[Path, int] | None = None  # a capture's folder, and the step for its new file
    usual_length: float | None = None  # of an episode in training
    needs_video: bool = True  # or else a failure to draw is only a warning


class Scorer(ABC):
    """Has envs of its own, which `factory` builds."""

    env: VecEnv | TextTask
    ranks: bool  # whether a higher return means a better policy, which it does not against itself

    def __init__(
        self, config: EvalConfig, training: EnvFactory, player: Any, screen: Screen | None
    ) -> None:
        self.config, self.player, self._screen = config, player, screen
        self.factory = replace(training, config=replace(training.config, validate=True))
        if config.env:
            source = training.source if config.env.id in (None, training.config.id) else None
            self.factory = EnvFactory(config.env, source, training.seed, "eval.env")

    @abstractmethod
    def evaluate(self, job: Job) -> Metrics:
        """The `eval/` figures."""

    @abstractmethod
    def render(self) -> Picture | None:
        """A picture of the first episode as it now stands."""

    @abstractmethod
    def close(self) -> None:
        """Release its envs."""

    @property
    def yardstick(self) -> dict[str, Any]:
        """The settings under which scores compare."""
        names = ("episodes", "steps", "greedy", "env", "opponent", "opponent_only")
        return {name: value for name, value in asdict(self.config).items() if name in names}

    def save_games(self, folder: Path) -> None:
        """Add the games that it scores to those in a folder."""
        folder.mkdir(parents=True, exist_ok=True)
        self.env.configure({"games_dir": str(folder)})

    def evaluate_saved(self, job: Job, checkpoint: Path, latest: Path) -> Metrics:
        """`evaluate` with the weights of a checkpoint. The policy then gets its `latest` back."""
        load_weights(self.player, checkpoint)
        try:
            return self.evaluate(job)
        finally:
            load_weights(self.player, latest)

    @contextmanager
    def _watching(self, job: Job, *, is_first: bool) -> Iterator[Callable[[str], None]]:
        """Yields a function that shows the first env to any screen and video."""
        video, screen = (job.video, self._screen) if is_first else (None, None)
        recorder = Recorder(self.render, is_needed=job.needs_video)

        def watch(caption: str) -> None:
            if video:
                recorder.record()
            if screen and screen.is_watching and (picture := self.render()) is not None:
                screen.show(as_picture(picture), caption)

        try:
            yield watch
        finally:
            if screen:
                screen.clear()
        if video:
            recorder.save(video)


def figures_of(episodes: Episodes) -> Metrics:
    """The `eval/` figures of some episodes, with intervals."""
    cut, returns = episodes.pop("cut"), episodes["return"]
    count, means = len(returns), averages(episodes)
    figures = {"return": means["return"]}
    if interval := of_mean(returns):
        figures |= {f"return_{name}": x for name, x in interval._asdict().items()}
    figures |= means
    for name in OUTCOMES if "draw" in means else ():
        figures[f"{name}_low"], figures[f"{name}_high"] = wilson(means[name], count)
    figures |= {"episodes": count, "cut": int(cut.sum())}
    return {f"eval/{name}": value for name, value in figures.items()}
