"""Builds and plays hosted envs."""

import numpy as np

from envs.baselines import random_actions
from envs.config import EnvConfig
from envs.factory import EnvFactory
from envs.streams import fold, keys_for
from envs.validation import check_finite, check_structure


def hosted(source, count=1, processes=1, seed=0, **config):
    factory = EnvFactory(EnvConfig(**{"kind": "custom", "id": None} | config), source, seed)
    env = factory.open(count, processes)
    env.reset(keys_for(seed, "env", count))
    return env


def guest_of(env):
    return env._seats[0].guest


def play(env, steps, envs=slice(None), start=0):
    """Random steps, each checked against the contract."""
    keys, results = keys_for(0, "act", env.num_envs)[envs], []
    for t in range(start, start + steps):
        actions = random_actions(env.spaces, env.observe(envs), fold(keys, np.uint64(t)))
        results.append(env.step(actions, envs))
        check_structure(env.spaces, results[-1].obs, len(keys))
        check_finite(env.spaces, results[-1])
    return results
