"""Builds a run from its config, and sees it through."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from rich.console import Console

from agents.compute import Compute
from agents.learner import LearnedPolicy, Learner, Metrics
from agents.policy import NetworkPolicy
from agents.ppo.rollout import choose_groups
from agents.replicas import on_all_cores
from envs.captures import Recording, rewind
from envs.errors import EnvError, UserError, require
from envs.factory import EnvFactory, Source
from envs.settings import build
from envs.vector import VecEnv
from experiments import hardware, provenance
from experiments.agent import Agent
from experiments.banner import banner
from experiments.checkpoint import read_facts, restore, sound_checkpoint
from experiments.config.compose import with_env
from experiments.config.schema import TrainConfig
from experiments.curriculum import Curriculum, plain_data
from experiments.diagnostics import logging_from, tracing
from experiments.display import Display, worded
from experiments.evaluation import Evaluator
from experiments.folder import (
    CONFIG_FILE,
    SUMMARY_FILE,
    RunFolder,
    claim,
    default_folder,
    write_json,
    write_yaml,
)
from experiments.learners import make_learner
from experiments.loop import Loop, Progress
from experiments.screen import Screen

OnUpdate = Callable[[Metrics], object]
_WATCHED_SECONDS = 15  # of each evaluation, with eval.render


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
    """
    # A checked copy, to record choices in.
    config = with_env(config, env) if env else build(TrainConfig, asdict(config))
    path = config.resume or folder or default_folder(config.data_dir, config.env.name, config.name)
    try:
        with logging_from(config.log_level), ExitStack() as stack:
            display = stack.enter_context(Display(quiet=config.quiet))
            training = _Training.build(
                config, EnvFactory(config.env, env, config.seed), display, stack
            )
            claimed = claim(Path(path).expanduser(), resume=bool(config.resume))
            return training.run(stack.enter_context(claimed), on_update)
    except torch.OutOfMemoryError:
        size = config.optim.micro_bs or config.optim.bs
        mend = f"set optim.micro_bs below {size}, or lower rollout.num_envs or rollout.steps"
        raise UserError(f"{config.device} ran out of memory: {mend}") from None


@dataclass(frozen=True)
class _Training:
    """All that a run needs but its folder."""

    config: TrainConfig
    display: Display
    cores: int
    compute: Compute
    learner: Learner
    evaluator: Evaluator | None
    curriculum: Curriculum
    recording: Recording | None

    @staticmethod
    def build(
        config: TrainConfig, factory: EnvFactory, display: Display, stack: ExitStack
    ) -> "_Training":
        """Replaces each `auto` in the config with its choice. `stack` closes what is opened."""
        rollout, cores = config.rollout, hardware.cores()
        rollout.processes = factory.processes(rollout.processes, rollout.num_envs, cores)
        size = (factory.players(), 1) if config.clone else (rollout.num_envs, rollout.processes)
        env = stack.enter_context(closing(factory.open(*size)))
        device = hardware.choose_device(config.device, cuda=config.cuda)
        compute = stack.enter_context(
            hardware.computing(config, device, _settle(config, env, device, cores))
        )
        recording = evaluator = None
        if limit := config.capture_samples:
            recording = Recording(
                env.spaces, limit, config.capture_samples_subsample, logits=config.capture_logits
            )
        learner = make_learner(config, env, compute, recording)
        if config.eval:
            console = Console() if config.quiet else display.console
            screen = Screen(console, seconds=_WATCHED_SECONDS) if config.eval.render else None
            evaluator = Evaluator(
                config.eval, factory, learner.policy, compute, rollout.processes, screen
            )
            stack.callback(evaluator.close)
        curriculum = Curriculum(env, compute.team)
        return _Training(config, display, cores, compute, learner, evaluator, curriculum, recording)

    def run(self, folder: RunFolder, on_update: OnUpdate | None) -> Run:
        """Train from wherever the folder has got to."""
        config, learner, path = self.config, self.learner, folder.path
        progress = self._go_back(folder)
        write_yaml(path / CONFIG_FILE, asdict(config) | {"resume": None})
        loop = Loop(
            config, learner, self.evaluator, folder, progress, [self.display.update], self.recording
        )
        self.display.facts(
            f"Ennead: {config.algo} on {config.env.name}", banner(loop, self.compute, self.cores)
        )
        try:
            figures = self._run_together(loop, on_update)
        except EnvError as error:
            loop.save()
            saved = f"Saved at {learner.steps:,} frames in {path}"
            raise EnvError(f"{error}\n{saved}") from error.__cause__
        summary = figures | {
            "versions": provenance.versions(),
            "git_commit": provenance.git_commit(),
        }
        write_json(path / SUMMARY_FILE, summary)
        self.display.facts("Done", worded(figures) | {"folder": str(path)})
        policy = learner.policy
        return Run(
            path,
            summary,
            Agent(policy.network, policy.compute) if type(policy) is NetworkPolicy else policy,
        )

    def _go_back(self, folder: RunFolder) -> Progress:
        """To the latest checkpoint. A run that died before its first begins again."""
        progress = Progress()
        if checkpoint := sound_checkpoint(folder.path):
            progress = build(Progress, read_facts(checkpoint)["progress"])
            restore(self.learner, checkpoint)
            self.curriculum.apply(progress.env_settings)
        done, budget = self.learner.steps, self.learner.total_steps
        require(
            done <= budget, f"the run is already at {done:,} frames, past a budget of {budget:,}"
        )
        folder.rewind(progress.logged_bytes)
        rewind(folder.path / "captures" / "eval", self.learner.steps)
        if self.recording:
            self.recording.open(folder.path / "captures" / "train", self.learner.steps)
        return progress

    def _run_together(self, loop: Loop, on_update: OnUpdate | None) -> Metrics:
        """Run a loop on all cores. A user's own learner may have side effects, so is not copied."""
        config, compute = self.config, Compute() if self.config.learner else self.compute
        with ExitStack() as stack:
            together = on_all_cores(compute, self.learner, self.evaluator, self.curriculum)
            learner, evaluator, curriculum = stack.enter_context(together)
            chores = [torch.cuda.empty_cache] * config.cuda_empty_cache
            if config.profile:
                trace = tracing(
                    loop.folder.path / "profile", self.compute.device, memory=config.profile_memory
                )
                chores.append(stack.enter_context(trace))

            def after_update(metrics: Metrics, _done: float) -> None:
                for chore in chores:
                    chore()
                if on_update and isinstance(settings := on_update(metrics), Mapping):
                    plain = plain_data(settings)
                    curriculum.apply(plain)
                    loop.progress.env_settings |= plain

            listeners = [*loop.listeners, after_update]
            return replace(loop, learner=learner, evaluator=evaluator, listeners=listeners).run()


def _settle(config: TrainConfig, env: VecEnv, device: torch.device, cores: int) -> int:
    """Replace each `auto` that is left with its choice, and return the number of threads."""
    config.device, config.fused_kernels = str(device), hardware.is_fused(config, device)
    groups = config.rollout.groups = choose_groups(config.rollout, env, device)
    if config.threads == "auto":  # more would have nothing to do
        chunks = max(config.optim.bs // (config.optim.micro_bs or config.optim.bs), 4)
        config.threads = min(cores, max(groups, chunks if device.type == "cpu" else 1))
    return config.threads
