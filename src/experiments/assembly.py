"""Builds what a run needs from its config."""

from contextlib import ExitStack, closing
from dataclasses import replace
from typing import NamedTuple, cast

import torch
from rich.console import Console

from agents.arena import choose_groups
from agents.compute import Compute
from agents.config import RolloutConfig
from agents.learner import Learner, Policy
from envs.captures import Recording
from envs.errors import require
from envs.factory import EnvFactory
from experiments import hardware
from experiments.config.schema import TrainConfig
from experiments.curriculum import Curriculum
from experiments.evaluation import Evaluator
from experiments.learners import make_grpo, make_learner
from experiments.ranks import Ranks
from experiments.scoring import Scorer
from experiments.screen import Screen

_WATCHED_SECONDS = 15  # of each evaluation, with eval.render


class Parts(NamedTuple):
    """All that a run needs but its folder."""

    cores: int
    compute: Compute
    learner: Learner
    evaluator: Scorer | None
    curriculum: Curriculum
    recording: Recording | None


def assemble(
    config: TrainConfig,
    factory: EnvFactory,
    console: Console,
    ranks: Ranks | None,
    stack: ExitStack,
) -> Parts:
    """Replaces each `auto` in the config with its choice. `stack` closes what is opened."""
    rollout, cores = _own_rollout(config, ranks, factory), hardware.cores()
    is_watched = config.eval and config.eval.render
    screen = Screen(console, seconds=_WATCHED_SECONDS) if is_watched else None
    if config.grpo:
        require(not ranks, "only PPO and its subclasses run under torchrun")
        return _for_text(config, factory, screen, cores, stack)
    processes = config.rollout.processes = factory.processes(
        rollout.processes, rollout.num_envs, cores
    )
    size = (factory.players(), 1) if config.clone else (rollout.num_envs, processes)
    env = stack.enter_context(closing(factory.open(*size)))
    device = _settle_device(config, ranks)
    groups = config.rollout.groups = choose_groups(rollout, env, device)
    if config.threads == "auto":  # more would have nothing to do
        chunks = max(config.optim.bs // (config.optim.micro_bs or config.optim.bs), 4)
        is_light = config.replay and config.net.kind == "mlp"  # each core would hold the replay too
        config.threads = min(
            cores, max(groups, chunks if device.type == "cpu" and not is_light else 1)
        )
    compute = stack.enter_context(hardware.computing(config, device, config.threads))
    require(
        not config.games_dir or hasattr(env, "games_dir") or processes > 1,
        f"games_dir has no effect here, as {config.env.name} saves no games: leave it out",
    )
    recording = evaluator = None
    if limit := config.capture_samples:
        subsample = config.capture_samples_subsample
        recording = Recording(env.spaces, limit, subsample, logits=config.capture_logits)
    learner = make_learner(config, env, compute, recording, ranks)
    if config.eval:
        evaluator = Evaluator(
            config.eval, factory, cast(Policy, learner.policy), compute, processes, screen
        )
        stack.callback(evaluator.close)
    return Parts(cores, compute, learner, evaluator, Curriculum(env, compute.team), recording)


def _for_text(
    config: TrainConfig, factory: EnvFactory, screen: Screen | None, cores: int, stack: ExitStack
) -> Parts:
    from experiments.text_evaluation import TextEvaluator

    task, device = stack.enter_context(closing(factory.task())), _settle_device(config, None)
    if config.threads == "auto":
        config.threads = cores if device.type == "cpu" else 1
    compute = stack.enter_context(hardware.computing(config, device, config.threads))
    learner, evaluator = make_grpo(config, task, compute), None
    config.rollout.processes = config.rollout.groups = 1
    config.checkpoint.interval = learner.config.save_every * learner.config.games_an_update
    if config.eval:
        evaluator = TextEvaluator(config.eval, factory, learner.policy, screen)
        stack.callback(evaluator.close)
    return Parts(cores, compute, learner, evaluator, Curriculum(task, compute.team), None)


def _own_rollout(config: TrainConfig, ranks: Ranks | None, factory: EnvFactory) -> RolloutConfig:
    """This rank's share of the envs."""
    size, rollout = ranks.size if ranks else 1, config.rollout
    require(
        config.ranks in ("auto", size),
        f"this run has ranks={config.ranks}, not {size}: start as many with torchrun",
    )
    config.ranks = size
    if size > 1:
        unit = size * factory.players()
        require(
            rollout.num_envs % unit == 0, f"{size} ranks need rollout.num_envs in steps of {unit}"
        )
        require(config.optim.bs >= size, f"{size} ranks need optim.bs of at least {size}")
    return replace(rollout, num_envs=rollout.num_envs // size)


def _settle_device(config: TrainConfig, ranks: Ranks | None) -> torch.device:
    device = hardware.choose_device(config.device, cuda=config.cuda)
    config.device, config.fused_kernels = str(device), hardware.is_fused(config, device)
    if not ranks or device.type == "cpu":
        return device
    require(config.device == "cuda", f"under torchrun, device is cpu or cuda, not {device}")
    return hardware.choose_device(f"cuda:{ranks.on_machine}")
