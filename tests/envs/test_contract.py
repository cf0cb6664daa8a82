"""What every built-in env must do."""

import numpy as np
import pytest

from agents.ragged import concatenate, slice_frames
from envs.baselines import random_actions
from envs.errors import EnvError
from envs.registry import BUILT_IN, make_env
from envs.spaces import Spaces
from envs.streams import keys_for
from envs.validation import check_finite, check_structure

CASES = [
    *[(name, {}) for name in BUILT_IN],
    ("snake", {"grid_size": 5, "walls": True}),
    ("snake", {"grid_size": 4, "observation": "rays", "food_value": None}),
    ("snake", {"grid_size": 5, "observation": "planes"}),
    ("multi_snake", {"num_snakes": 3, "max_steps": 2}),
    ("multi_snake", {"num_snakes": 4, "num_players": 2}),
    ("minefield", {"translate": True, "width": 40.0}),
    ("minesweeper", {"orbital_cannon": True, "cooldown_period": 1, "width": 3}),
    ("pick_matching_balls", {"randomize": False, "one_hot": False, "max_balls": 4}),
    ("rock_paper_scissors", {"cheat": True}),
    ("gpu_cpu_allocation", {"nodes": 1, "max_steps": 9}),
    ("thermal_management", {"nodes": 7, "hardware": ["H100", "L4"], "max_steps": 9}),
    ("heuristic_fragmentation", {"nodes": 1, "ticks": 9}),
    ("chess", {"opponent": "self", "max_plies": 9}),
    ("chess", {"opponent": "coach", "max_plies": 6, "coaching_fee": 0.0}),
    ("cluster_trace", {"sample_nodes": 2}),
    ("cluster_trace", {"sample_nodes": 1, "protocol": "replay", "speed": 50.0}),
]
SIZE = 6
every_env = pytest.mark.parametrize(("name", "kwargs"), CASES, ids=str)


def play(env, steps, envs=slice(None)):
    """Each env's choices depend only on its own frame and the step."""
    keys = [np.full(env.num_envs, t, np.uint64)[envs] for t in range(steps)]
    return [env.step(random_actions(env.spaces, env.observe(envs), x), envs) for x in keys]


def started(name, kwargs, seed=0):
    env = make_env(name, kwargs, SIZE)
    env.reset(keys_for(seed, "env", SIZE))
    return env


def trace(steps, index):
    """All that one env showed and paid. Flat masks of select-entity actions are left out."""

    def frame(batch):
        places = [(choice.actors, choice.targets) for choice in batch.choices.values()]
        return slice_frames(
            (batch.entities, batch.global_features, batch.images, places), slice(index, index + 1)
        )

    return [(frame(s.obs), s.reward[index], s.terminated[index], s.truncated[index]) for s in steps]


@every_env
def test_steps_fit_the_spaces_and_episodes_end(name, kwargs):
    env = started(name, kwargs)
    steps = play(env, 20)
    while not any(step.final for step in steps):
        steps += play(env, 200)
        assert len(steps) < 5000
    for step in steps:
        check_structure(env.spaces, step.obs, SIZE)
        check_finite(env.spaces, step)
        assert not (step.terminated & step.truncated).any()
        assert (step.final.size if step.final else 0) == step.ended.sum()
        assert all(len(values) == step.ended.sum() for values in step.metrics.values())
    assert Spaces.from_dict(env.spaces.to_dict()).matches(env.spaces)
    assert concatenate([step.obs for step in steps]).size == SIZE * len(steps)


@every_env
def test_an_env_depends_only_on_its_own_seed_and_actions(name, kwargs):
    whole, used = started(name, kwargs), started(name, kwargs, seed=1)
    play(used, 7)
    untouched = used.snapshot(slice(0, 2))
    used.reset(keys_for(0, "env", 2, first=4), slice(2, 4))
    np.testing.assert_equal(trace(play(used, 25, slice(2, 4)), 1), trace(play(whole, 25), 5))
    np.testing.assert_equal(used.snapshot(slice(0, 2)), untouched)


@every_env
def test_a_snapshot_resumes_in_mid_episode(name, kwargs):
    env, other = started(name, kwargs), started(name, kwargs, seed=1)
    play(env, 3)
    snapshot, expected = env.snapshot(), play(env, 25)
    other.restore(snapshot)
    np.testing.assert_equal(play(other, 25), expected)


@every_env
def test_looking_changes_nothing(name, kwargs):
    env = started(name, kwargs)
    last, before = play(env, 3)[-1], env.snapshot()
    picture = env.render(1)
    np.testing.assert_equal(env.observe(), last.obs)
    np.testing.assert_equal(env.snapshot(), before)
    assert picture is None or (picture.dtype, picture.shape[2], picture.std() > 0) == (
        np.uint8,
        3,
        True,
    )
    assert env.seats(slice(2, 4)).match.tolist() == [2 // env.players, 3 // env.players]


def test_bad_actions_and_snapshots_are_refused():
    env = started("snake", {})
    with pytest.raises(EnvError, match="'turn' takes 0 to 2"):
        env.step({"turn": np.full(SIZE, 3)})
    with pytest.raises(EnvError, match="'turn' is missing"):
        env.step({})
    with pytest.raises(EnvError, match="other settings"):
        env.restore(started("snake", {"grid_size": 9}).snapshot())
