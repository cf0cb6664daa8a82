"""The one run loop. It owns budgets, evaluation and checkpoints, whichever learner it holds."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from time import perf_counter

from agents.learner import Learner, Metrics
from experiments.checkpoint import save_checkpoint
from experiments.config.schema import TrainConfig
from experiments.evaluation import Evaluator
from experiments.folder import RunFolder

Listener = Callable[[Metrics, float], object]  # an update's metrics, and the share of the run done


class Interrupted(KeyboardInterrupt):
    """A signal ended the run, after a checkpoint."""

    def __init__(self, message: str, number: int) -> None:
        super().__init__(message)
        self.exit_code = 128 + number


@dataclass(kw_only=True)
class Progress:
    """The loop's own state, which checkpoints keep."""

    seconds: float = 0.0  # of training, without evaluation
    best_return: float | None = None
    logged_bytes: int = 0


@dataclass(kw_only=True)
class Loop:
    """Runs a learner to the end of its budget."""

    config: TrainConfig
    learner: Learner
    evaluator: Evaluator | None
    folder: RunFolder
    progress: Progress
    listeners: Sequence[Listener]

    def run(self) -> Metrics:
        """Train, and return the summary's figures."""
        scores: Metrics = {}
        with _deferred_signals() as caught:
            if (
                self.evaluator
                and self.evaluator.config.run_on_first_step
                and not self.learner.steps
            ):
                self.folder.log({"step": 0, "seconds": 0.0, **self._evaluate()})
            while self._remaining() > 0:
                scores = self._update(caught)
        steps, seconds = self.learner.steps, self.progress.seconds
        totals = {"step": steps, "train_seconds": seconds, "frames_per_second": steps / seconds}
        return totals | (scores or self._evaluate())

    def _update(self, caught: list[int]) -> Metrics:
        """One step of the learner, and all that falls due with it. Returns any scores."""
        before, started = self.learner.steps, perf_counter()
        metrics = self.learner.step(self._remaining())
        seconds = perf_counter() - started
        self.progress.seconds += seconds
        steps, remaining = self.learner.steps, self._remaining()
        rate = (steps - before) / seconds
        metrics = {
            "step": steps,
            "seconds": self.progress.seconds,
            "frames_per_second": rate,
        } | metrics

        def is_due(interval: int | None) -> bool:
            return not remaining or (
                interval is not None and steps // interval > before // interval
            )

        scores: Metrics = {}
        if self.evaluator and is_due(self.evaluator.config.interval):
            scores = self._evaluate()
            metrics |= scores | {"time/evaluation": perf_counter() - started - seconds}
        self.folder.log(metrics)
        record = self.progress.best_return
        is_best = bool(scores) and (record is None or scores["eval/return"] > record)
        if is_best:
            self.progress.best_return = scores["eval/return"]
        stopping = bool(caught and remaining)
        if is_best or stopping or is_due(self.config.checkpoint.interval):
            self._save(best=is_best)
        for listener in self.listeners:
            listener(metrics, 1 - remaining)
        if stopping:
            message = f"stopped and saved at {steps:,} frames. Go on with resume={self.folder.path}"
            raise Interrupted(message, caught[0])
        return scores

    def _remaining(self) -> float:
        """The share of the run that is ahead, by whichever budget ends first."""
        done = self.learner.steps / self.learner.total_steps
        if self.config.max_train_time:
            done = max(done, self.progress.seconds / self.config.max_train_time)
        return max(1 - done, 0.0)

    def _evaluate(self) -> Metrics:
        """Scores along the way share their episodes, so that they compare. The last has its own."""
        if not self.evaluator:
            return {}
        config, is_final, video = self.evaluator.config, not self._remaining(), None
        if is_final and config.final_video:
            video = self.folder.path / "final.gif"
        elif config.capture_videos:
            video = self.folder.path / "videos" / f"step-{self.learner.steps:012d}.gif"
        stream = "final evaluation" if is_final else "evaluation"
        return self.evaluator.evaluate(self.config.seed, stream, video)

    def _save(self, *, best: bool) -> None:
        self.progress.logged_bytes = self.folder.logged_bytes()
        facts = {"step": self.learner.steps, "progress": asdict(self.progress)}
        facts["env"] = asdict(self.config.env)
        keep = self.config.checkpoint.keep
        save_checkpoint(self.folder.path, self.learner, facts, best=best, keep=keep)


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Notes a first SIGINT or SIGTERM in a list. A second has its usual effect."""
    caught: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    usual = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM) if is_main}

    def note(number: int, _frame: object) -> None:
        caught.append(number)
        signal.signal(number, usual[signal.Signals(number)])

    for number in usual:
        signal.signal(number, note)
    try:
        yield caught
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
