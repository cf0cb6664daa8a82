"""A loaded policy speaks its env's own terms."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

import envs
from envs.errors import ConfigError, EnvError
from envs.hosting.entity_gym import library
from experiments import fit, load_config, load_policy
from support.guests import Echo, Yard
from support.runs import TINY

SMALL = [x for x in TINY if not x.startswith(("env=", "net.", "eval."))] + ["eval=none"]
NARROW = "net.d_model=16", "net.n_head=2"


def trained(folder, env, *overrides):
    fit(load_config([*SMALL, *overrides]), env=env, folder=folder)
    return load_policy(folder)


def test_our_own_observations_give_actions_by_id(tmp_path):
    policy, env, rng = trained(tmp_path, Yard, *NARROW), Yard(), np.random.default_rng(0)
    seen = [env.reset(rng) for _ in range(20)]
    for obs, actions in zip(seen, policy.act_many(seen), strict=True):
        assert actions["move"].keys() == obs.entities["Robot"].keys()
        assert set(actions["lift"].values()) <= obs.entities["Crate"].keys()
        assert {**actions, "push": 0} == {**policy.act(obs), "push": 0}
    assert {policy.act(seen[0], rng=rng)["mode"] for _ in range(50)} == {"off", "on"}
    with pytest.raises(EnvError, match=r"takes an envs\.Observation, not a list"):
        policy.act([1, 2])
    with pytest.raises(EnvError, match="the action 'move' has actors"):
        policy.act(envs.Observation())


def test_gymnasiums_observations_give_its_actions(tmp_path):
    seen = spaces.Dict(
        b=spaces.Box(-np.inf, np.inf, (2,)),
        a=spaces.Tuple([spaces.MultiBinary(2), spaces.Sequence(spaces.Discrete(2), stack=True)]),
        g=spaces.Graph(spaces.Discrete(3, start=1), None),
    )
    done = spaces.Dict(
        x=spaces.Box(np.float32([0, 5]), np.float32([1, 9])),
        y=spaces.MultiDiscrete([2, 3], start=[4, 4]),
    )
    policy = trained(tmp_path, partial(Echo, seen, done), *NARROW)
    assert all(done.contains(policy.act(seen.sample())) for _ in range(5))
    mask = {"y": (np.int8([0, 1]), np.int8([0, 0, 1]))}
    assert policy.act(seen.sample(), mask=mask)["y"].tolist() == [5, 6]


def test_entity_gyms_observations_give_its_actions(tmp_path):
    try:
        library()
    except ConfigError:
        pytest.skip("entity-gym is not installed")
    from entity_gym.examples import CherryPick

    policy, env = (
        trained(tmp_path, CherryPick, *NARROW, "env=entity_gym", "env.kwargs.num_cherries=4"),
        CherryPick(4),
    )
    assert env.act(policy.act(env.act(policy.act(env.reset())))).done


def test_loading_imports_neither_hydra_nor_the_env(tmp_path):
    fit(load_config([*SMALL, "env=snake", *NARROW]), folder=tmp_path)
    code = f"""
import sys, envs, experiments
rows = dict(Head=[[0, 0, 3, 0]], Food=[[1, 1]])
obs = envs.Observation(entities=rows, asks=dict(turn=envs.Ask("Head")))
policy = experiments.load_policy({str(tmp_path)!r})
assert policy.act(obs)["turn"][0] in ("left", "straight", "right")
print([x for x in sys.modules if x.startswith(("hydra", "omegaconf", "envs.snake", "gymnasium"))])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
