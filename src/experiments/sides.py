"""Whoever takes some seats in an evaluation: a policy, a script or chance."""

from collections.abc import Callable
from typing import NamedTuple

from agents.compute import Compute
from agents.learner import Policy
from envs.baselines import random_actions
from envs.batch import Actions, Batch, Bools, select_actions
from envs.errors import require
from envs.streams import Keys
from envs.vector import VecEnv
from experiments.checkpoint import load_agent
from experiments.folder import is_path


class Situation(NamedTuple):
    """What some envs show at one step, with a key each to draw with."""

    envs: slice
    obs: Batch
    keys: Keys


Side = Callable[[Situation, Bools], Actions]  # for the frames that the mask marks


def side_for(player: Policy | str, env: VecEnv, compute: Compute, *, greedy: bool) -> Side:
    """A name is that of a checkpoint, of one of the env's baselines, or `random`."""
    if isinstance(player, str) and not is_path(player):
        return _baseline(player, env)
    policy = load_agent(player, compute) if isinstance(player, str) else player
    who = player if isinstance(player, str) else "the policy"
    require(
        env.spaces.matches(policy.spaces),
        f"the env with these kwargs has other entities or actions than {who}",
    )

    def act(now: Situation, chosen: Bools) -> Actions:
        obs = now.obs if chosen.all() else now.obs.select(chosen)
        return policy.act(obs, None if greedy else now.keys[chosen])

    return act


def _baseline(name: str, env: VecEnv) -> Side:
    known = ("random", *env.baselines)
    require(
        name in known,
        f"{name!r} is neither a checkpoint nor a baseline of this env: {', '.join(known)}",
    )

    def act(now: Situation, chosen: Bools) -> Actions:
        if name == "random":
            return select_actions(now.obs, random_actions(env.spaces, now.obs, now.keys), chosen)
        return select_actions(now.obs, env.scripted(name, now.envs), chosen)

    return act
