"""Builds a run from its config, and sees it through."""

import os
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import torch

from agents.compute import Compute
from agents.learner import LearnedPolicy, Learner, Metrics
from agents.nets.actor_critic import ActorCritic
from agents.ppo.learner import PPO
from agents.ppo.rollout import Collector, choose_groups
from agents.replicas import on_all_cores
from envs.errors import UserError, require
from envs.registry import default_kwargs, make_env
from envs.settings import build
from envs.spaces import SelectEntity
from envs.vector import VecEnv
from experiments import hardware, provenance
from experiments.checkpoint import (
    load_policy,
    load_weights,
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
    find_checkpoint,
    latest_checkpoint,
    write_json,
    write_yaml,
)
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
    device, cores = (
        hardware.choose_device(config.device, cuda=config.cuda),
        hardware.available_cores(),
    )
    threads = _settle(config, env, device, cores)
    try:
        with hardware.computing(config, device, threads) as compute, Display() as display:
            listeners: list[Listener] = [display.update]
            if on_update:
                listeners.append(lambda metrics, _: on_update(metrics))
            if config.cuda_empty_cache:
                listeners.append(lambda *_: torch.cuda.empty_cache())
            found = f"{hardware.describe_device(device)}, {cores} cores"
            return _train(config, Path(path).expanduser(), env, compute, display, listeners, found)
    except torch.OutOfMemoryError:
        size = config.optim.micro_bs or config.optim.bs
        mend = f"set optim.micro_bs below {size}, or lower rollout.num_envs or rollout.steps"
        raise UserError(f"{device} ran out of memory: {mend}") from None
    finally:
        env.close()


def make_learner(config: TrainConfig, env: VecEnv, compute: Compute) -> PPO:
    """The learner of a config, with the weights that it is to start from."""
    selects = any(isinstance(space, SelectEntity) for space in env.spaces.actions.values())
    require(
        selects or config.net.d_qk == type(config.net).d_qk,
        "net.d_qk has no effect here, as the env has no select-entity action: leave it out",
    )
    network = ActorCritic(env.spaces, config.net, config.vf_net, config.seed)
    collector = Collector(
        env, network, config.rollout, compute, seed=config.seed, validate=config.env.validate
    )
    learner = PPO(
        config.ppo, config.optim, collector, total_steps=config.total_timesteps, seed=config.seed
    )
    if config.init_from and not (config.resume and latest_checkpoint(Path(config.resume))):
        matches = load_policy(config.init_from).spaces.matches(env.spaces)
        trained_on = (read_facts(find_checkpoint(config.init_from)).get("env") or {}).get("id")
        mend = (
            f"name its env, as in env={trained_on}, and its kwargs"
            if trained_on
            else "name its env"
        )
        require(
            matches,
            f"{config.init_from} has other entities or actions than {config.env.id}: {mend}",
        )
        load_weights(learner.policy, find_checkpoint(config.init_from))
    return learner


def _settle(config: TrainConfig, env: VecEnv, device: torch.device, cores: int) -> int:
    """Replace each `auto` with its choice, and return the number of threads."""
    config.device = str(device)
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
    display: Display,
    listeners: list[Listener],
    found: str,
) -> Run:
    learner: Learner = make_learner(config, env, compute)
    evaluator = Evaluator(config.eval, config.env, learner.policy, compute) if config.eval else None
    progress = Progress()
    with claim(path, resume=bool(config.resume)) as folder:
        if config.resume and (checkpoint := latest_checkpoint(path)):
            progress = build(Progress, read_facts(checkpoint)["progress"])
            restore(learner, checkpoint)
        elif config.resume:  # a run that died before its first checkpoint begins again
            is_lost = not (path / "checkpoints").is_dir()
            require(not is_lost, f"{path} has lost its checkpoints: use config= to run it anew")
        (path / "checkpoints").mkdir(exist_ok=True)
        folder.rewind(progress.logged_bytes)
        write_yaml(path / CONFIG_FILE, asdict(config) | {"resume": None})
        display.facts(
            f"Ennead: {config.algo} on {config.env.id}", _banner(config, learner, found, path)
        )
        with on_all_cores(compute, learner, evaluator) as (learner, evaluator):
            figures = Loop(
                config=config,
                learner=learner,
                evaluator=evaluator,
                folder=folder,
                progress=progress,
                listeners=listeners,
            ).run()
        summary = figures | {
            "versions": provenance.versions(),
            "git_commit": provenance.git_commit(),
        }
        write_json(path / SUMMARY_FILE, summary)
    display.facts(
        "Done", {name: number(value) for name, value in figures.items()} | {"folder": path}
    )
    return Run(path, summary, learner.policy)


def _banner(config: TrainConfig, learner: Learner, found: str, path: Path) -> dict[str, object]:
    kernels = "fused" if config.fused_kernels and config.device != "mps" else "plain"
    using = [config.device, f"{config.threads} thread(s)", config.precision, f"{kernels} kernels"]
    using += ["CUDA graphs"] * (config.cuda_graphs and config.device.startswith("cuda"))
    limit = f" or {config.max_train_time:g} s" if config.max_train_time else ""
    return {
        "hardware": found,
        "using": ", ".join(using),
        **learner.describe(),
        "budget": f"{learner.total_steps:,} frames{limit}, seed {config.seed}",
        **({"resumed at": f"{learner.steps:,} frames"} if config.resume else {}),
        "folder": path,
    }
