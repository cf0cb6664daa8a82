"""Builds a run from its config, and sees it through."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from agents.compute import Compute
from agents.kernels.plain import PLAIN
from agents.learner import LearnedPolicy, Learner, Metrics
from agents.ppo.rollout import choose_groups
from agents.replicas import on_all_cores
from envs.errors import EnvError, UserError
from envs.factory import EnvFactory, Source
from envs.settings import build
from envs.vector import VecEnv
from experiments import hardware, provenance
from experiments.checkpoint import (
    read_facts,
    restore,
)
from experiments.config.compose import with_env
from experiments.config.schema import TrainConfig
from experiments.curriculum import Curriculum, plain_data
from experiments.display import Display, number
from experiments.evaluation import Evaluator
from experiments.folder import (
    CONFIG_FILE,
    SUMMARY_FILE,
    claim,
    default_folder,
    latest_checkpoint,
    write_json,
    write_yaml,
)
from experiments.learners import make_learner
from experiments.loop import Loop, Progress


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
    on_update: Callable[[Metrics], object] | None = None,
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
    factory, rollout, cores = (
        EnvFactory(config.env, env, config.seed),
        config.rollout,
        hardware.cores(),
    )
    rollout.processes = factory.processes(rollout.processes, rollout.num_envs, cores)
    try:
        with ExitStack() as stack:
            envs = stack.enter_context(closing(factory.open(rollout.num_envs, rollout.processes)))
            device = hardware.choose_device(config.device, cuda=config.cuda)
            threads = _settle(config, envs, device, cores)
            compute = stack.enter_context(hardware.computing(config, device, threads))
            learner, evaluator = make_learner(config, envs, compute), None
            if config.eval:
                evaluator = Evaluator(
                    config.eval, factory, learner.policy, compute, rollout.processes
                )
                stack.callback(evaluator.close)
            parts = _Parts(compute, learner, evaluator, Curriculum(envs, compute.team))
            return _train(config, Path(path).expanduser(), parts, on_update, cores)
    except torch.OutOfMemoryError:
        size = config.optim.micro_bs or config.optim.bs
        mend = f"set optim.micro_bs below {size}, or lower rollout.num_envs or rollout.steps"
        raise UserError(f"{device} ran out of memory: {mend}") from None


class _Parts(NamedTuple):
    compute: Compute
    learner: Learner
    evaluator: Evaluator | None
    curriculum: Curriculum


def _settle(config: TrainConfig, env: VecEnv, device: torch.device, cores: int) -> int:
    """Replace each `auto` with its choice, and return the number of threads."""
    config.device, config.fused_kernels = str(device), hardware.is_fused(config, device)
    groups = config.rollout.groups = choose_groups(config.rollout, env, device)
    if config.threads == "auto":  # more would have nothing to do
        chunks = max(config.optim.bs // (config.optim.micro_bs or config.optim.bs), 4)
        config.threads = min(cores, max(groups, chunks if device.type == "cpu" else 1))
    return config.threads


def _train(
    config: TrainConfig,
    path: Path,
    parts: _Parts,
    on_update: Callable[[Metrics], object] | None,
    cores: int,
) -> Run:
    compute, learner = parts.compute, parts.learner
    with claim(path, resume=bool(config.resume)) as folder, Display() as display:
        progress = Progress()
        if checkpoint := latest_checkpoint(path):  # a run that died before its first begins again
            progress = build(Progress, read_facts(checkpoint)["progress"])
            parts.curriculum.apply(progress.env_settings)
            restore(learner, checkpoint)
        folder.rewind(progress.logged_bytes)
        write_yaml(path / CONFIG_FILE, asdict(config) | {"resume": None})
        banner = {"hardware": f"{hardware.describe_device(compute.device)}, {cores} core(s)"}
        banner |= _describe(config, compute, learner) | {"folder": str(path)}
        display.facts(f"Ennead: {config.algo} on {config.env.name}", banner)
        loop = Loop(config, learner, parts.evaluator, folder, progress, [display.update])
        try:
            figures = _run_together(loop, parts, on_update)
        except EnvError as error:
            loop.save()
            saved = (
                f"Saved at {learner.steps:,} frames. Once it is mended, go on with resume={path}"
            )
            raise EnvError(f"{error}\n{saved}") from error.__cause__
        origin = {"versions": provenance.versions(), "git_commit": provenance.git_commit()}
        write_json(path / SUMMARY_FILE, figures | origin)
        shown = {name: number(value) for name, value in figures.items()}
        display.facts("Done", shown | {"folder": str(path)})
    return Run(path, figures | origin, learner.policy)


def _run_together(
    loop: Loop, parts: _Parts, on_update: Callable[[Metrics], object] | None
) -> Metrics:
    """Run a loop on all cores. A user's own learner may have side effects, so it is not copied."""
    compute = Compute() if loop.config.learner else parts.compute
    with on_all_cores(compute, parts.learner, parts.evaluator, parts.curriculum) as together:
        learner, evaluator, curriculum = together

        def after_update(metrics: Metrics, _done: float) -> None:
            if loop.config.cuda_empty_cache:
                torch.cuda.empty_cache()
            if on_update and isinstance(settings := on_update(metrics), Mapping):
                loop.progress.env_settings |= plain_data(settings)
                curriculum.apply(settings)

        listeners = [*loop.listeners, after_update]
        return replace(loop, learner=learner, evaluator=evaluator, listeners=listeners).run()


def _describe(config: TrainConfig, compute: Compute, learner: Learner) -> dict[str, str]:
    kernels = "plain" if compute.kernels.attend is PLAIN.attend else "fused"
    using = [config.device, f"{config.threads} thread(s)", config.precision, f"{kernels} kernels"]
    if config.rollout.processes != 1:
        using.append(f"{config.rollout.processes} env workers")
    limit = f" or {config.max_train_time:g} s" if config.max_train_time else ""
    return {
        "using": ", ".join(using + ["CUDA graphs"] * compute.graphs),
        **learner.describe(),
        "budget": f"{learner.total_steps:,} frames{limit}, seed {config.seed}",
        **({"resumed at": f"{learner.steps:,} frames"} if config.resume else {}),
    }
