"""The one run loop. It owns budgets, evaluation and checkpoints, whichever learner it holds."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from time import monotonic, perf_counter
from typing import Any

from numba.core.event import install_timer

from agents.learner import Learner, Metrics
from envs.captures import Recording
from experiments.checkpoint import (
    CheckpointError,
    mark_best,
    read_facts,
    save_checkpoint,
    write_facts,
)
from experiments.config.schema import TrainConfig
from experiments.folder import VIDEO_FILE, RunFolder, find_checkpoint, latest_checkpoint
from experiments.scoring import FINAL, Job, Scorer
from experiments.signals import deferred_signals
from experiments.tracking.trackers import Trackers

Listener = Callable[[Metrics, float], object]  # an update's metrics, and the share of the run done
_log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Progress:
    """The loop's own state, which checkpoints keep."""

    seconds: float = 0.0  # of training, without evaluation or compiling
    checkpoint_seconds: float = 0.0
    remaining: float = 1.0  # the share of the run that was ahead, by the budget as it then was
    best_return: float | None = None
    evaluations: int = 0  # that the best was chosen from
    yardstick: dict[str, Any] | None = None  # the settings that those had
    usual_length: float | None = None  # the highest `episode/length` so far
    logged_bytes: int = 0
    unscored: dict[str, float] | None = None  # the last update's metrics, until its evaluation
    scores: dict[str, float] = field(default_factory=dict)  # of the weights as they now are
    env_settings: dict[str, Any] = field(default_factory=dict)  # that `on_update` has asked for


@dataclass
class Loop:
    """Runs a learner to the end of its budget."""

    config: TrainConfig
    learner: Learner
    evaluator: Scorer | None
    folder: RunFolder
    progress: Progress
    listeners: Sequence[Listener]
    recording: Recording | None = None
    trackers: Trackers = field(default_factory=Trackers)

    def run(self) -> Metrics:
        """Train, and return the summary's figures."""
        progress, learner = self.progress, self.learner
        self._renew_scores()
        with deferred_signals(self._farewell) as signals:
            if (
                self.evaluator
                and self.evaluator.config.run_on_first_step
                and not progress.logged_bytes + learner.steps
            ):
                self._log({"step": 0, "seconds": 0.0, **self._evaluate()})
            while progress.unscored or self.remaining():
                if progress.unscored:
                    with signals.at_once():  # there is a checkpoint of this step
                        metrics = progress.unscored | self._evaluate()
                    self._record_scores(metrics)
                elif not (metrics := self._update()):
                    continue
                self._tell(metrics)
                if signals.caught and self.remaining():
                    self.save()
                    signals.stop()
            with signals.at_once():
                self._score_the_best()
        totals = {"step": learner.steps, "train_seconds": progress.seconds}
        totals["checkpoint_seconds"] = progress.checkpoint_seconds
        return totals | {"frames_per_second": learner.steps / progress.seconds} | progress.scores

    def _renew_scores(self) -> None:
        """Forget scores that other settings gave, and have a finished run that lacks any scored."""
        progress, steps = self.progress, self.learner.steps
        if not self.evaluator:
            return
        if progress.yardstick != self.evaluator.yardstick:
            progress.yardstick, progress.scores = self.evaluator.yardstick, {}
            progress.best_return, progress.evaluations = None, 0
        if not (self.remaining() or progress.scores or progress.unscored):
            rate = steps / progress.seconds
            progress.unscored = {
                "step": steps,
                "seconds": progress.seconds,
                "frames_per_second": rate,
            }

    def _tell(self, metrics: Metrics) -> None:
        """Call the listeners, and keep what they change in any checkpoint of this step."""
        before = dict(self.progress.env_settings)
        for listener in self.listeners:
            listener(metrics, 1 - self.remaining())
        folder = before != self.progress.env_settings and latest_checkpoint(self.folder.path)
        if folder and read_facts(folder)["step"] == self.learner.steps:
            write_facts(folder, self._facts())

    def _update(self) -> Metrics:
        """One step of the learner. Its metrics, unless they must wait for an evaluation."""
        before, started, compiling = self.learner.steps, perf_counter(), list[float]()
        with install_timer("numba:compile", compiling.append):  # which only a first run does
            own = self.learner.step(self.remaining())
        own = {name: x if isinstance(x, int) else float(x) for name, x in own.items()}
        seconds, steps = perf_counter() - started - sum(compiling), self.learner.steps
        self.progress.seconds += seconds
        self.progress.scores = {}
        if length := own.get("episode/length"):
            self.progress.usual_length = max(length, self.progress.usual_length or 0)
        if self.recording:
            self.recording.flush(steps)
        metrics = {"step": steps, "seconds": self.progress.seconds}
        metrics |= {"frames_per_second": (steps - before) / seconds, **own}
        _log.debug("update: %s", metrics)

        def is_due(interval: int | None) -> bool:
            passed_one = interval is not None and steps // interval > before // interval
            return passed_one or not self.remaining()

        if self.evaluator and is_due(self.evaluator.config.interval):
            self.progress.unscored = metrics
            self.save()  # first, so that nothing that befalls the evaluation costs any training
            return {}
        self._log(metrics)
        if is_due(self.config.checkpoint.interval):
            self.save()
        return metrics

    def _record_scores(self, metrics: Metrics) -> None:
        """Log an update with its evaluation, and bring its checkpoint up to date."""
        progress, folder = self.progress, find_checkpoint(self.folder.path)
        self._log(metrics)
        progress.unscored, progress.evaluations = None, progress.evaluations + 1
        progress.scores = {name: x for name, x in metrics.items() if name.startswith("eval/")}
        score = progress.scores.get("eval/return")
        has_best = progress.best_return is not None and self._best.exists()
        is_ranked = self.evaluator and self.evaluator.ranks
        if (
            is_ranked
            and score is not None
            and not (has_best and score <= (progress.best_return or 0))
        ):
            progress.best_return = score
            mark_best(folder, keep=self.config.checkpoint.keep)
        write_facts(folder, self._facts())

    def _score_the_best(self) -> None:
        """The score that made a checkpoint the best was partly luck, so it plays fresh episodes."""
        progress, scores = self.progress, self.progress.scores
        if (
            not self.evaluator
            or not scores
            or "best/step" in scores
            or progress.best_return is None
        ):
            return
        latest, job = find_checkpoint(self.folder.path), self._job("best evaluation")
        try:
            step = read_facts(self._best)["step"]
            if progress.evaluations > 1:
                scores = self.evaluator.evaluate_saved(job, self._best, latest)
        except CheckpointError as error:
            _log.warning("%s. The summary leaves the best checkpoint out", error)
            return
        renamed = {name.replace("eval/", "best/", 1): x for name, x in scores.items()}
        progress.scores |= {"best/step": step, **renamed}
        write_facts(latest, self._facts())

    @property
    def _best(self) -> Path:
        return self.folder.path / "checkpoints" / "best"

    def remaining(self) -> float:
        """The share of the run that is ahead, by whichever budget ends first."""
        done = self.learner.steps / self.learner.total_steps
        if self.config.max_train_time:
            done = max(done, self.progress.seconds / self.config.max_train_time)
        return max(1 - done, 0.0)

    def _evaluate(self) -> Metrics:
        """Scores along the way share their episodes, so that they compare. The last has its own."""
        if not self.evaluator:
            return {}
        config, video = self.evaluator.config, self._video()
        stream = "evaluation" if self.remaining() else FINAL
        capture = self.folder.path / "captures" / "eval", self.learner.steps
        started = perf_counter()
        scores = self.evaluator.evaluate(self._job(stream)._replace(video=video, capture=capture))
        _log.info("scored %.4g at step %d", scores["eval/return"], self.learner.steps)
        if scores["eval/cut"] and config.steps == "auto":
            _log.warning(
                "%d episodes seemed endless, and were cut: see eval.steps", scores["eval/cut"]
            )
        return scores | {"time/evaluation": perf_counter() - started}

    def _video(self) -> Path | None:
        """Where the evaluation of this step keeps its first episode."""
        config = self.config.eval
        if config and config.final_video and not self.remaining():
            return self.folder.path / VIDEO_FILE
        if config and config.capture_videos:
            return self.folder.path / "videos" / f"step-{self.learner.steps:012d}.gif"
        return None

    def _log(self, metrics: Metrics) -> None:
        self.folder.log(metrics)
        video = self._video() if "eval/return" in metrics else None
        self.trackers.log(metrics, video if video and video.exists() else None)

    def _job(self, stream: str) -> Job:
        config = self.config
        length = self.progress.usual_length or self.learner.steps / config.rollout.num_envs
        needs_video = bool(config.eval and config.eval.capture_videos)
        return Job(config.seed, stream, usual_length=length, needs_video=needs_video)

    def _facts(self) -> dict[str, object]:
        self.progress.logged_bytes = self.folder.logged_bytes()
        self.progress.remaining = self.remaining()
        sections = {"progress": asdict(self.progress), "env": asdict(self.config.env)}
        return {"step": self.learner.steps, **sections}

    def save(self) -> None:
        """Write a checkpoint of this step, unless there is one."""
        started = monotonic()
        save_checkpoint(
            self.folder.path, self.learner, self._facts(), keep=self.config.checkpoint.keep
        )
        self.progress.checkpoint_seconds += monotonic() - started

    def _farewell(self) -> str:
        steps, unit = self.learner.steps, self.config.unit
        return f"stopped and saved at {steps:,} {unit}. Go on with resume={self.folder.path}"
