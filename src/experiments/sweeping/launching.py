"""Hands jobs to Hydra's launcher."""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict
from functools import partial
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from joblib import cpu_count
from joblib.externals.loky.process_executor import TerminatedWorkerError
from omegaconf import DictConfig, read_write

from envs.errors import ConfigError, UserError
from experiments.folder import (
    ERROR_FILE,
    JOB_FILE,
    SUMMARY_FILE,
    cause_of,
    note_failure,
    write_json,
)
from experiments.signals import Signals, deferred_signals
from experiments.sweeping.jobs import Job
from experiments.sweeping.keeping import LEASH_FILE, keep

_RELAUNCHES = 3  # after the launcher has lost a process of its own


class Launcher:
    """Runs batches of jobs, and returns when each has ended in one way or another."""

    def __init__(
        self, context: HydraContext, config: DictConfig, root: Path, signals: Signals
    ) -> None:
        self._context, self._config, self._root, self._signals = context, config, root, signals
        self._own_threads = os.environ.get("OMP_NUM_THREADS")
        self.is_local = not is_on_cluster(config)

    def width(self, jobs: Sequence[Job]) -> int:
        """How many such jobs run at once on this machine."""
        if (named := self._config.hydra.launcher.get("n_jobs", 1)) > 0:
            return int(named)
        asked = [x for job in jobs for x in (job.config.threads, job.config.rollout.processes)]
        each = max(int(x) for x in (*asked, self._own_threads or 1) if x != "auto")
        return max((cpu_count(only_physical_cores=True) + named + 1) // each, 1)

    def run(self, jobs: Sequence[Job]) -> None:
        """Run those that are not done."""
        waiting = [job for job in jobs if not job.is_done]
        for job in waiting:
            write_json(job.folder / JOB_FILE, {"name": job.name, "config": asdict(job.config)})
            (job.folder / ERROR_FILE).unlink(missing_ok=True)
            (job.folder / SUMMARY_FILE).unlink(missing_ok=True)
        for attempt in range(_RELAUNCHES + 1):
            try:
                if waiting and not self._signals.caught:
                    self._launch(waiting)
                break
            except TerminatedWorkerError as error:  # joblib has then ended all its other processes
                waiting = [job for job in waiting if not _has_ended(job)]
                for job in waiting if attempt == _RELAUNCHES else ():
                    note_failure(job.folder, cause_of(error))
        if self._signals.caught:
            self._signals.stop()

    def _launch(self, jobs: Sequence[Job]) -> None:
        config = deepcopy(self._config)
        if "n_jobs" in config.hydra.launcher:
            width = min(self.width(jobs), len(jobs))
            share = max(cpu_count(only_physical_cores=True) // width, 1)
            os.environ["OMP_NUM_THREADS"] = self._own_threads or str(share)
            with read_write(config):  # one at a time, or a process could sit on several short jobs
                config.hydra.launcher.n_jobs, config.hydra.launcher.batch_size = width, "1"
        task = partial(keep, root=self._root if self.is_local else None, sweeper=os.getpid())
        launcher = Plugins.instance().instantiate_launcher(self._context, task, config)
        places = [
            [
                f"hydra.sweep.dir={_quoted(job.folder.parent)}",
                f"hydra.sweep.subdir={_quoted(job.folder.name)}",
            ]
            for job in jobs
        ]
        if self.is_local:
            results = launcher.launch(places, initial_job_idx=0)
        else:
            from submitit.core.utils import UncompletedJobError

            try:
                with self._signals.at_once():  # the cluster's jobs go on without this process
                    results = launcher.launch(places, initial_job_idx=0)
            except UncompletedJobError as error:
                mend = f"Once they end, repeat the command with hydra.sweep.dir={self._root}"
                lost = f"the cluster lost a job, and the others go on. {mend}"
                raise UserError(f"{lost}\n{error}") from None
        for result in results:
            _ = result.return_value  # raises what went wrong outside a job's own process


def is_on_cluster(config: DictConfig) -> bool:
    """Whether jobs go to submitit."""
    return "submitit_folder" in config.hydra.launcher


@contextmanager
def launching(context: HydraContext, config: DictConfig, root: Path) -> Iterator[Launcher]:
    """Take a sweep's folder. Local jobs save and end once it is no longer held."""
    root.mkdir(parents=True, exist_ok=True)
    jobs = "the cluster's jobs go on" if is_on_cluster(config) else "its jobs are saved"
    farewell = f"stopped, and {jobs}. To go on, repeat the command with hydra.sweep.dir={root}"
    with (root / LEASH_FILE).open("a") as leash:
        try:
            fcntl.flock(leash, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(f"another sweep is running in {root}") from None
        with deferred_signals(
            lambda: farewell, partial(fcntl.flock, leash, fcntl.LOCK_UN)
        ) as signals:
            yield Launcher(context, config, root, signals)


def _has_ended(job: Job) -> bool:
    return any((job.folder / name).exists() for name in (SUMMARY_FILE, ERROR_FILE))


def _quoted(path: Path | str) -> str:
    return QuotedString(str(path), Quote.single).with_quotes()
