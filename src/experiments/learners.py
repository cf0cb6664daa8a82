"""Builds the learner that a config describes."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agents.clone.learner import Clone
from agents.compute import Compute
from agents.config import SelfPlayConfig
from agents.dqn.method import DQN
from agents.learner import LearnedPolicy, Learner
from agents.muzero.config import MODEL_KEYS
from agents.muzero.method import MuZero
from agents.muzero.model import Model
from agents.nets.actor_critic import ActorCritic
from agents.nets.config import NetConfig
from agents.nets.network import Network
from agents.policy import NetworkPolicy
from agents.ppo.learner import PPO
from agents.ppo.rollout import Collector
from agents.replay.explorer import Explorer
from agents.replay.learner import Method, ReplayLearner
from agents.stored import StoredPolicy
from envs.captures import Recording
from envs.classes import find_class
from envs.errors import ConfigError, require
from envs.settings import loose_keywords
from envs.spaces import Continuous, SelectEntity, Spaces
from envs.text import TextTask
from envs.vector import VecEnv
from experiments.checkpoint import load_agent, load_weights, read_facts
from experiments.config.overrides import differing, flatten
from experiments.config.schema import TrainConfig
from experiments.folder import find_checkpoint, latest_checkpoint
from experiments.ranks import Ranks

if TYPE_CHECKING:
    from agents.grpo.learner import GRPO

_MEMBERS = [name for name in vars(Learner) if not name.startswith("_")]


def make_learner(
    config: TrainConfig,
    env: VecEnv,
    compute: Compute,
    recording: Recording | None = None,
    ranks: Ranks | None = None,
) -> Learner:
    """A new learner, with the weights of `init_from` unless a checkpoint is to replace them."""
    _check_use(config, env)
    (cls, kwargs), seed = _class_and_kwargs(config), config.seed
    require(not ranks or issubclass(cls, PPO), "only PPO and its subclasses run under torchrun")
    arguments: tuple[object, ...] = config, env, compute
    if cls is Clone:
        network = ActorCritic(env.spaces, config.net, None, seed)
        arguments, kwargs = (config.clone, config.optim, network, compute), {"seed": seed}
    elif cls is ReplayLearner:
        assert config.replay
        explorer = Explorer(
            env,
            config.rollout,
            compute,
            seed=seed,
            validate=config.env.validate,
            recording=recording,
        )
        arguments = _method(config, explorer), config.replay, explorer
        kwargs = {"total_steps": config.total_timesteps, "seed": seed}
    elif issubclass(cls, PPO):
        collector = Collector(
            env,
            ActorCritic(env.spaces, config.net, config.vf_net, seed),
            replace(config.rollout, num_envs=env.num_envs),
            compute,
            seed=seed,
            first_env=ranks.rank * env.num_envs if ranks else 0,
            validate=config.env.validate,
            self_play=config.self_play,
            recording=recording,
        )
        arguments = config.ppo, config.optim, collector
        kwargs = kwargs | {"total_steps": config.total_timesteps, "seed": seed}
    else:
        require(
            not recording,
            "capture_samples does not work with a learner of your own, unless it subclasses PPO",
        )
    keywords = loose_keywords(cls, kwargs, "learner.kwargs", skip=len(arguments))
    keywords |= {"all_reduce": ranks.all_reduce} if ranks else {}
    lacking = [x for x in _MEMBERS if getattr(cls, x, None) is getattr(Learner, x)]
    require(not lacking, f"{cls.__name__} must define {', '.join(lacking)}: see agents/learner.py")
    learner: Learner = cls(*arguments, **keywords)
    if checkpoint := _first_weights(config):
        _start_from(checkpoint, learner.policy, env.spaces)
    return learner


def make_grpo(config: TrainConfig, task: TextTask, compute: Compute) -> "GRPO":
    """`make_learner` for a text task."""
    from agents.grpo.learner import GRPO
    from agents.grpo.model import LanguageModel
    from agents.grpo.policy import LanguagePolicy

    assert config.grpo
    _check_players(config, task.players)
    has_value = config.grpo.method == "ppo"
    model = LanguageModel(config.net, compute, has_value=has_value, seed=config.seed)
    policy = LanguagePolicy(model, config.grpo)
    if checkpoint := _first_weights(config):
        load_weights(policy, checkpoint)
    return GRPO(config.optim, config.self_play, policy, task, seed=config.seed)


def _first_weights(config: TrainConfig) -> Path | None:
    is_resumed = config.resume and latest_checkpoint(Path(config.resume))
    return find_checkpoint(config.init_from) if config.init_from and not is_resumed else None


def _method(config: TrainConfig, explorer: Explorer) -> Method:
    spaces, compute = explorer.env.spaces, explorer.compute
    if config.muzero:
        return MuZero(Model(spaces, config.net, config.muzero, config.seed), config.optim, compute)
    assert config.dqn
    return DQN(
        config.dqn, ActorCritic(spaces, config.net, None, config.seed), config.optim, compute
    )


def _class_and_kwargs(config: TrainConfig) -> tuple[Any, dict[str, Any]]:
    if config.learner is None:
        return Clone if config.clone else ReplayLearner if config.replay else PPO, {}
    name, expected = config.learner._target_, "a subclass of agents.learner.Learner or of PPO"
    cls = find_class(
        name, "learner._target_", expected, lambda x: bool({Learner, PPO} & {*x.__mro__})
    )
    return cls, config.learner.kwargs


def _check_players(config: TrainConfig, players: int) -> None:
    require(
        players > 1 or config.self_play == SelfPlayConfig(),
        "self_play has no effect here, as the env has one player: leave it out",
    )


def _check_use(config: TrainConfig, env: VecEnv) -> None:
    """Refuse settings that this env leaves without effect."""
    _check_players(config, env.players)
    net, kinds = config.net, {type(space) for space in env.spaces.actions.values()}
    for key, kind in (("d_qk", SelectEntity), ("action_std", Continuous)):
        require(
            kind in kinds or getattr(net, key) == getattr(NetConfig, key),
            f"net.{key} has no effect here, as the env has no {kind.__name__} action: leave it out",
        )


def _start_from(checkpoint: Path, policy: LearnedPolicy, spaces: Spaces) -> None:
    source = load_agent(checkpoint)
    if not source.spaces.matches(spaces):
        saved = read_facts(checkpoint).get("env") or {}
        kind, name = saved.get("kind", "built_in"), saved.get("id") or "NAME"
        env = name if kind == "built_in" else f"{kind} env.id={name}"
        mend = f"name its env, as in env={env}, and its kwargs"
        raise ConfigError(f"{checkpoint} has other entities or actions than this env: {mend}")
    require(
        isinstance(source.network, Model) == isinstance(getattr(policy, "network", None), Model),
        f"MuZero's network fits no other algorithm, so {checkpoint} cannot start this run",
    )
    if isinstance(policy, StoredPolicy):
        _check_shapes(checkpoint, source.network, policy.network)
    if isinstance(policy, NetworkPolicy) and bool(policy.network.value_config) != bool(
        source.network.value_config
    ):
        require(policy.network.config == source.network.config, f"{checkpoint} has another net")
        for name in ("encoder", "heads"):  # the value starts afresh
            getattr(policy.network, name).load_state_dict(
                getattr(source.network, name).state_dict()
            )
    else:
        load_weights(policy, checkpoint)


def _check_shapes(checkpoint: Path, source: Network, own: Network) -> None:
    """Name the settings that keep saved weights from fitting."""

    def settings(network: Network) -> dict[str, Any]:
        model = asdict(network.muzero) if isinstance(network, Model) else {}
        return {"net": asdict(network.config), "muzero": {k: model.get(k) for k in MODEL_KEYS}}

    def shapes(network: Network) -> dict[str, object]:
        optional = "projection." if isinstance(network, Model) else "value"
        return {k: x.shape for k, x in network.state_dict().items() if not k.startswith(optional)}

    saved, keys = dict(flatten(settings(source))), differing(settings(source), settings(own))
    there = ", ".join(f"{key}={saved.get(key)}" for key in keys)
    require(not keys or shapes(source) == shapes(own), f"the weights of {checkpoint} need {there}")
