"""Builds the learner that a config describes."""

from pathlib import Path

from agents.compute import Compute
from agents.learner import LearnedPolicy, Learner
from agents.nets.actor_critic import ActorCritic
from agents.nets.config import NetConfig
from agents.ppo.learner import PPO
from agents.ppo.rollout import Collector
from envs.errors import ConfigError, require
from envs.spaces import SelectEntity
from envs.vector import VecEnv
from experiments.checkpoint import load_policy, load_weights, read_facts
from experiments.config.schema import TrainConfig
from experiments.folder import find_checkpoint, latest_checkpoint


def make_learner(config: TrainConfig, env: VecEnv, compute: Compute) -> Learner:
    """A new learner, with the weights of `init_from` unless a checkpoint is to replace them."""
    require(
        SelectEntity() in env.spaces.actions.values() or config.net.d_qk == NetConfig.d_qk,
        "net.d_qk has no effect here, as the env has no select-entity action: leave it out",
    )
    seed, validate = config.seed, config.env.validate
    network = ActorCritic(env.spaces, config.net, config.vf_net, seed)
    collector = Collector(env, network, config.rollout, compute, seed=seed, validate=validate)
    learner = PPO(
        config.ppo, config.optim, collector, total_steps=config.total_timesteps, seed=seed
    )
    if config.init_from and not (config.resume and latest_checkpoint(Path(config.resume))):
        _start_from(find_checkpoint(config.init_from), learner.policy)
    return learner


def _start_from(checkpoint: Path, policy: LearnedPolicy) -> None:
    if not load_policy(checkpoint).spaces.matches(policy.spaces):
        name = (read_facts(checkpoint).get("env") or {}).get("id") or "NAME"
        mend = f"name its env, as in env={name}, and its kwargs"
        raise ConfigError(f"{checkpoint} has other entities or actions than this env: {mend}")
    load_weights(policy, checkpoint)
