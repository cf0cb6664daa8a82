"""Builds a run from its config, and sees it through."""

import os
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import torch

from agents.compute import Compute
from agents.kernels.plain import PLAIN
from agents.learner import LearnedPolicy, Learner, Metrics
from agents.ppo.rollout import choose_groups
from agents.replicas import on_all_cores
from envs.errors import UserError
from envs.registry import default_kwargs, make_env
from envs.settings import build
from envs.vector import VecEnv
from experiments import hardware, provenance
from experiments.checkpoint import (
    read_facts,
    restore,
)
from experiments.config.schema import TrainConfig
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
from experiments.loop import Listener, Loop, Progress


class Run(NamedTuple):
    """A finished run."""

    folder: Path
    summary: dict[str, Any]  # as in summary.json
    policy: LearnedPolicy


def fit(
    config: TrainConfig,
    *,
    folder: str | os.PathLike[str] | None = None,
    on_update: Callable[[Metrics], object] | None = None,
) -> Run:
    """Train as `python -m experiments.train` does.

    Args:
        folder: the run folder, by default a new one under `data_dir`.
        on_update: called with the metrics of each update.
    """
    config = build(TrainConfig, asdict(config))  # a checked copy, to record choices in
    path = config.resume or folder or default_folder(config.data_dir, config.env.id, config.name)
    env = make_env(config.env.id, config.env.kwargs, config.rollout.num_envs)
    listeners: list[Listener] = [lambda metrics, _: on_update(metrics)] if on_update else []
    if config.cuda_empty_cache:
        listeners.append(lambda *_: torch.cuda.empty_cache())
    try:
        device, cores = hardware.choose_device(config.device, cuda=config.cuda), hardware.cores()
        with hardware.computing(config, device, _settle(config, env, device, cores)) as compute:
            return _train(config, Path(path).expanduser(), env, compute, listeners, cores)
    except torch.OutOfMemoryError:
        size = config.optim.micro_bs or config.optim.bs
        mend = f"set optim.micro_bs below {size}, or lower rollout.num_envs or rollout.steps"
        raise UserError(f"{device} ran out of memory: {mend}") from None
    finally:
        env.close()


def _settle(config: TrainConfig, env: VecEnv, device: torch.device, cores: int) -> int:
    """Replace each `auto` with its choice, and return the number of threads."""
    config.device, config.fused_kernels = str(device), hardware.is_fused(config, device)
    config.env.kwargs = default_kwargs(config.env.id) | config.env.kwargs
    groups = config.rollout.groups = choose_groups(config.rollout, env, device)
    if config.threads == "auto":  # more would have nothing to do
        chunks = max(config.optim.bs // (config.optim.micro_bs or config.optim.bs), 4)
        config.threads = min(cores, max(groups, chunks if device.type == "cpu" else 1))
    return config.threads


def _train(
    config: TrainConfig,
    path: Path,
    env: VecEnv,
    compute: Compute,
    listeners: list[Listener],
    cores: int,
) -> Run:
    learner = make_learner(config, env, compute)
    evaluator = Evaluator(config.eval, config.env, learner.policy, compute) if config.eval else None
    with claim(path, resume=bool(config.resume)) as folder, Display() as display:
        progress = Progress()
        if checkpoint := latest_checkpoint(path):  # a run that died before its first begins again
            progress = build(Progress, read_facts(checkpoint)["progress"])
            restore(learner, checkpoint)
        folder.rewind(progress.logged_bytes)
        write_yaml(path / CONFIG_FILE, asdict(config) | {"resume": None})
        banner = {"hardware": f"{hardware.describe_device(compute.device)}, {cores} core(s)"}
        banner |= _describe(config, compute, learner) | {"folder": str(path)}
        display.facts(f"Ennead: {config.algo} on {config.env.id}", banner)
        listeners = [display.update, *listeners]
        with on_all_cores(compute, learner, evaluator) as (learner, evaluator):
            figures = Loop(config, learner, evaluator, folder, progress, listeners).run()
        origin = {"versions": provenance.versions(), "git_commit": provenance.git_commit()}
        write_json(path / SUMMARY_FILE, figures | origin)
        shown = {name: number(value) for name, value in figures.items()}
        display.facts("Done", shown | {"folder": str(path)})
    return Run(path, figures | origin, learner.policy)


def _describe(config: TrainConfig, compute: Compute, learner: Learner) -> dict[str, str]:
    kernels = "plain" if compute.kernels.attend is PLAIN.attend else "fused"
    using = [config.device, f"{config.threads} thread(s)", config.precision, f"{kernels} kernels"]
    limit = f" or {config.max_train_time:g} s" if config.max_train_time else ""
    return {
        "using": ", ".join(using + ["CUDA graphs"] * compute.graphs),
        **learner.describe(),
        "budget": f"{learner.total_steps:,} frames{limit}, seed {config.seed}",
        **({"resumed at": f"{learner.steps:,} frames"} if config.resume else {}),
    }
