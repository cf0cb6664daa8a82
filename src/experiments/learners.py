"""Builds the learner that a config describes."""

from pathlib import Path
from typing import Any

from agents.compute import Compute
from agents.learner import LearnedPolicy, Learner
from agents.nets.actor_critic import ActorCritic
from agents.nets.config import NetConfig
from agents.ppo.learner import PPO
from agents.ppo.rollout import Collector
from envs.classes import find_class
from envs.errors import ConfigError, require
from envs.settings import loose_keywords
from envs.spaces import Continuous, SelectEntity, Spaces
from envs.vector import VecEnv
from experiments.checkpoint import load_policy, load_weights, read_facts
from experiments.config.schema import TrainConfig
from experiments.folder import find_checkpoint, latest_checkpoint


def make_learner(config: TrainConfig, env: VecEnv, compute: Compute) -> Learner:
    """A new learner, with the weights of `init_from` unless a checkpoint is to replace them."""
    _check_heads(config.net, env.spaces)
    cls, kwargs = _class_and_kwargs(config)
    arguments: tuple[object, ...] = config, env, compute
    if issubclass(cls, PPO):
        seed, validate = config.seed, config.env.validate
        network = ActorCritic(env.spaces, config.net, config.vf_net, seed)
        collector = Collector(env, network, config.rollout, compute, seed=seed, validate=validate)
        own = {"total_steps": config.total_timesteps, "seed": seed}
        arguments, kwargs = (config.ppo, config.optim, collector), kwargs | own
    learner: Learner = cls(*arguments, **loose_keywords(cls, kwargs, "learner.kwargs", skip=3))
    if config.init_from and not (config.resume and latest_checkpoint(Path(config.resume))):
        _start_from(find_checkpoint(config.init_from), learner.policy)
    return learner


def _class_and_kwargs(config: TrainConfig) -> tuple[Any, dict[str, Any]]:
    if config.learner is None:
        return PPO, {}
    name, expected = config.learner._target_, "a subclass of agents.learner.Learner or of PPO"
    cls = find_class(
        name, "learner._target_", expected, lambda x: bool({Learner, PPO} & {*x.__mro__})
    )
    return cls, config.learner.kwargs


def _check_heads(net: NetConfig, spaces: Spaces) -> None:
    kinds = {type(space) for space in spaces.actions.values()}
    for key, kind in (("d_qk", SelectEntity), ("action_std", Continuous)):
        require(
            kind in kinds or getattr(net, key) == getattr(NetConfig, key),
            f"net.{key} has no effect here, as the env has no {kind.__name__} action: leave it out",
        )


def _start_from(checkpoint: Path, policy: LearnedPolicy) -> None:
    if not load_policy(checkpoint).spaces.matches(policy.spaces):
        name = (read_facts(checkpoint).get("env") or {}).get("id") or "NAME"
        mend = f"name its env, as in env={name}, and its kwargs"
        raise ConfigError(f"{checkpoint} has other entities or actions than this env: {mend}")
    load_weights(policy, checkpoint)
