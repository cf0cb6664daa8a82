"""Sees a run through."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from rich.console import Console

from agents.compute import Compute
from agents.learner import LearnedPolicy, Learner, Metrics
from agents.replicas import on_all_cores
from envs.captures import rewind
from envs.errors import EnvError, UserError, require
from envs.factory import EnvFactory, Source
from envs.settings import build
from experiments import provenance
from experiments.agent import for_users
from experiments.assembly import Parts, assemble
from experiments.banner import banner
from experiments.checkpoint import read_facts, restore, sound_checkpoint
from experiments.config.compose import as_edited, with_env
from experiments.config.schema import TrainConfig
from experiments.curriculum import Curriculum, plain_data
from experiments.diagnostics import logging_from, tracing
from experiments.display import Display
from experiments.folder import (
    CONFIG_FILE,
    SUMMARY_FILE,
    RunFolder,
    cause_of,
    claim,
    default_folder,
    find_checkpoint,
    note_failure,
    write_json,
    write_yaml,
)
from experiments.loop import Loop, Progress
from experiments.ranks import Leader, Ranks, follow, joined
from experiments.signals import Interrupted
from experiments.tracking.trackers import check_installed, tracking
from experiments.wording import worded

OnUpdate = Callable[[Metrics], object]


class Run(NamedTuple):
    """A finished run."""

    folder: Path
    summary: dict[str, Any]  # as in summary.json
    policy: LearnedPolicy


def fit(
    config: TrainConfig,
    *,
    env: Source | None = None,
    folder: str | os.PathLike[str] | None = None,
    on_update: OnUpdate | None = None,
) -> Run:
    """Train as `python -m experiments.train` does.

    Args:
        env: a class or function that builds an env from `config.env.kwargs`.
        folder: the run folder, by default a new one under `data_dir`.
        on_update: called with the metrics of each update. If it returns a dict, those attributes
            are set on every training env.

    Under torchrun every rank calls this. Only rank 0's config counts, and only it gets a summary.
    """
    if (ranks := joined()) and ranks.rank:
        return follow_leader(ranks, env)
    # A checked copy, to record choices in.
    config = with_env(config, env) if env else build(TrainConfig, as_edited(config))
    check_installed(config)
    path = config.resume or folder or default_folder(config.data_dir, config.env.name, config.name)
    require(
        not folder or Path(folder).expanduser().resolve() == Path(path).expanduser().resolve(),
        f"a resumed run stays in {path}: to go on in {folder}, copy it there and resume that",
    )
    if ranks:
        ranks.broadcast((asdict(config), str(path)))
    with logging_from(config.log_level), _naming_memory(config), ExitStack() as stack:
        display = stack.enter_context(Display(quiet=config.quiet, unit=config.unit))
        console = Console() if config.quiet else display.console
        parts = assemble(config, EnvFactory(config.env, env, config.seed), console, ranks, stack)
        claimed = stack.enter_context(claim(Path(path).expanduser(), resume=bool(config.resume)))
        learner: Learner = parts.learner
        curriculum: Curriculum | Leader = parts.curriculum
        if ranks:
            learner = curriculum = stack.enter_context(_leading(ranks, parts))
        return _Training(config, display, parts, learner, curriculum, claimed).run(on_update)


def follow_leader(ranks: Ranks, env: Source | None = None) -> Run:
    """The part of a rank other than 0."""
    data, path = ranks.broadcast()
    config = build(TrainConfig, data | dict.fromkeys(("eval", "capture_samples", "init_from")))
    with logging_from(config.log_level), _naming_memory(config), ExitStack() as stack:
        factory = EnvFactory(
            config.env, env, config.seed, first=ranks.rank * config.rollout.num_envs // ranks.size
        )
        parts = assemble(config, factory, Console(), ranks, stack)
        follow(ranks, parts.learner, parts.curriculum)
    return Run(Path(path), {}, for_users(parts.learner.policy))


@contextmanager
def _leading(ranks: Ranks, parts: Parts) -> Iterator[Leader]:
    """A failure may find the followers in mid-step. They learn of it when this process ends."""
    leader = Leader(ranks, parts.learner, parts.curriculum)
    try:
        yield leader
    except Interrupted:
        leader.dismiss()
        raise
    leader.dismiss()


@contextmanager
def _naming_memory(config: TrainConfig) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        size = config.optim.micro_bs or config.optim.bs
        sizes = "grpo.train_every" if config.grpo else "rollout.num_envs or rollout.steps"
        mend = f"set optim.micro_bs below {size}, or lower {sizes}"
        raise UserError(f"{config.device} ran out of memory: {mend}") from None


@dataclass(frozen=True)
class _Training:
    """A run in its folder."""

    config: TrainConfig
    display: Display
    parts: Parts
    learner: Learner  # these two are those of `parts`, or stand for all ranks
    curriculum: Curriculum | Leader
    folder: RunFolder

    def run(self, on_update: OnUpdate | None) -> Run:
        """Train from wherever the folder has got to."""
        config, parts, path = self.config, self.parts, self.folder.path
        progress, listeners = self._go_back(), [self.display.update]
        if config.games_dir or config.grpo:
            games = Path(config.games_dir or path.absolute() / "games")
            games.mkdir(parents=True, exist_ok=True)
            self.curriculum.apply({"games_dir": str(games)})
        write_yaml(path / CONFIG_FILE, asdict(config) | {"resume": None})
        with tracking(config, path, self.learner.steps) as trackers:
            loop = Loop(
                config,
                self.learner,
                parts.evaluator,
                self.folder,
                progress,
                listeners,
                parts.recording,
                trackers,
            )
            rows = banner(loop, parts.compute, parts.cores)
            self.display.facts(f"Ennead: {config.algo} on {config.env.name}", rows)
            with self._noting_failure(loop):
                figures = self._run_together(loop, on_update)
            summary = figures | {
                "versions": provenance.versions(),
                "git_commit": provenance.git_commit(),
            }
            write_json(path / SUMMARY_FILE, summary)
            if figures.get("best/step") == figures["step"]:  # which would only repeat eval/
                figures = {k: x for k, x in figures.items() if not k.startswith("best/")}
            self.display.facts("Done", worded(figures) | {"folder": str(path)})
            trackers.tell(lambda tracker: tracker.conclude(summary, find_checkpoint(path)))
        return Run(path, summary, for_users(self.learner.policy))

    def _go_back(self) -> Progress:
        """To the latest checkpoint. A run that died before its first begins again."""
        progress, folder = Progress(), self.folder
        if checkpoint := sound_checkpoint(folder.path):
            progress = build(Progress, read_facts(checkpoint).get("progress"), "the saved progress")
            restore(self.learner, checkpoint)
            self.curriculum.apply(progress.env_settings)
        done, budget = self.learner.steps, self.learner.total_steps
        require(
            done <= budget,
            f"the run is already at {done:,} {self.config.unit}, past a budget of {budget:,}",
        )
        folder.rewind(progress.logged_bytes)
        rewind(folder.path / "captures" / "eval", done)
        if self.parts.recording:
            self.parts.recording.open(folder.path / "captures" / "train", done)
        return progress

    @contextmanager
    def _noting_failure(self, loop: Loop) -> Iterator[None]:
        """An env's failure leaves the learner whole, unless other ranks are then in mid-step."""
        try:
            yield
        except Exception as error:
            note_failure(self.folder.path, cause_of(error))
            if not isinstance(error, EnvError) or isinstance(self.learner, Leader):
                raise
            loop.save()
            saved = f"Saved at {self.learner.steps:,} {self.config.unit} in {self.folder.path}"
            raise EnvError(f"{error}\n{saved}") from error.__cause__

    def _run_together(self, loop: Loop, on_update: OnUpdate | None) -> Metrics:
        """Run a loop on all cores. Learners that may have side effects are not copied."""
        config, own = self.config, self.parts.compute
        is_single = config.learner or config.grpo or isinstance(self.learner, Leader)
        compute = Compute() if is_single else own
        with ExitStack() as stack:
            together = on_all_cores(compute, self.learner, self.parts.evaluator, self.curriculum)
            learner, evaluator, curriculum = stack.enter_context(together)
            chores = [torch.cuda.empty_cache] * config.cuda_empty_cache
            if config.profile:
                trace = tracing(
                    loop.folder.path / "profile", own.device, memory=config.profile_memory
                )
                chores.append(stack.enter_context(trace))

            def after_update(metrics: Metrics, _done: float) -> None:
                for chore in chores:
                    chore()
                try:
                    answer = on_update and on_update(metrics)
                    settings = plain_data(answer) if isinstance(answer, Mapping) else None
                except (Exception, SystemExit, KeyboardInterrupt):  # the learner is whole
                    shared.save()
                    raise
                if settings is not None:
                    curriculum.apply(settings)
                    loop.progress.env_settings |= settings

            listeners = [*loop.listeners, after_update]
            shared = replace(loop, learner=learner, evaluator=evaluator, listeners=listeners)
            return shared.run()
