import dataclasses
import math
import random

import numpy as np
import pytest
import torch

import envs
from envs.errors import ConfigError, EnvError
from envs.hosting import hosted as hosting
from support.builders import make_ppo
from support.guests import Counter, Yard
from support.hosts import guest_of, hosted, play

Ask = envs.Ask
SCENE = envs.Observation(
    entities={"Crate": {7: [0.5], 8: [0.25]}, "Robot": {"a": (1, 2), "b": (3, 4)}},
    global_features=[9],
    asks={
        "move": Ask(["b", "a"], allowed=[[True, False, True], [False, True, False]]),
        "lift": Ask("Robot", [8, "a"]),
        "push": Ask([7]),
    },
    hidden=[8],
)


def showing(**changes):
    """Shows `SCENE`, which in one env changes at the second step."""

    class Still(Yard):
        built = 0

        def __init__(self):
            super().__init__()
            self.number, Still.built = Still.built, Still.built + 1

        def observe(self, **outcome):
            is_odd = (self.number, self.clock) == (1, 2)
            return dataclasses.replace(SCENE, **changes if is_odd else {})

    return Still


def test_ids_become_positions_and_choices_become_ids():
    env = hosted(showing())
    entities, global_features, choices, _ = env.observe()
    assert entities.features.tolist() == [[1, 2], [3, 4], [0.5, 0], [0.25, 0]]
    assert (entities.kinds.tolist(), entities.visible.tolist()) == ([0, 0, 1, 1], [1, 1, 1, 0])
    assert (global_features.tolist(), choices["move"].actors.positions.tolist()) == ([[9]], [1, 0])
    assert choices["lift"].targets.positions.tolist() == [3, 0]
    picks = {"move": [2, 1], "lift": [1, 0], "push": [[1.5, -3]], "mode": [1]}
    env.step({name: np.array(x) for name, x in picks.items()})
    wanted = {"move": {"b": "stay", "a": "right"}, "lift": {"a": "a", "b": 8}, "mode": "on"}
    np.testing.assert_equal(guest_of(env).log, [wanted | {"push": {7: np.array([1.5, -3])}}])


def test_rows_without_ids_are_known_by_their_place():
    asks = {"move": Ask("Robot"), "lift": Ask([]), "push": Ask([])}
    scene = {"entities": {"Robot": np.ones((2, 2), np.int8)}, "asks": asks, "hidden": []}
    env = hosted(showing(**scene), 2)
    play(env, 3)
    assert list(env._seats[1].guest.log[2]["move"]) == [0, 1]


def robots(**rows):
    return {"entities": SCENE.entities | {"Robot": SCENE.entities["Robot"] | rows}}


def asking(**asks):
    return {"asks": SCENE.asks | asks}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (robots(b=(3, math.nan)), "Robot 'b' has nan as its feature 'y'"),
        (robots(a=(1e39, 0)), "Robot 'a' has inf as its feature 'x'"),
        (robots(b=(3,)), "Robot 'b' must be a list of 2 numbers (x, y), not (3,)"),
        (robots(b=(3, None)), "Robot 'b' must be a list of 2 numbers"),
        (robots(b=(3, "4")), "Robot 'b' must be a list of 2 numbers"),
        (robots(b=3), "Robot 'b' must be a list of 2 numbers"),
        ({"entities": {"Robo": []}}, "'Robo' is no entity type of its spaces: Robot, Crate, Flag"),
        ({"entities": SCENE.entities | {"Flag": {7: ()}}}, "a Crate and a Flag share the id 7"),
        ({"global_features": [1, 2]}, "global_features must be numbers of the shape [1]"),
        ({"global_features": [math.inf]}, "shows inf as the global feature 'clock'"),
        ({"hidden": ["c"]}, "the hidden entities include 'c', which is no entity's id"),
        ({"images": {"map": 0}}, "'map' is no image of its spaces: none"),
        ({"asks": {}}, "the action 'move' has actors"),
        (asking(jump=Ask([])), "'jump' is no action"),
        (asking(move=["a"]), "asks['move'] must be an envs.Ask"),
        (asking(move=Ask(["a", "a"])), "the actors of 'move' include 'a' twice"),
        (asking(move=Ask("a")), "'a' is no entity type"),
        (asking(move=Ask(["a"], allowed=[True])), "the mask of 'move' must be 3 booleans"),
        (asking(move=Ask(["a"], allowed=[0, 0, 0])), "is allowed no choice of 'move'"),
        (asking(move=Ask(["a"], targets=[7])), "the action 'move' takes no targets"),
        (asking(lift=Ask(["a"], [])), "is allowed no choice of 'lift'"),
        (asking(lift=Ask(["a"])), "the action 'lift' has targets"),
        (asking(push=Ask(["a"], allowed=[1])), "'push' cannot have a mask"),
        (asking(mode=Ask(["a"])), "the action 'mode' takes no actors"),
        ({"reward": math.nan}, "gave the reward nan"),
    ],
)
def test_each_fault_names_its_env_and_step(changes, message):
    with pytest.raises(EnvError) as refusal:
        make_ppo(hosted(showing(**changes), 3), steps=2).collector.collect()
    assert str(refusal.value).startswith("env 1 at step 2")
    assert message in str(refusal.value)


def test_validation_can_be_turned_off_and_spares_last_frames():
    shared = {"entities": {"Robot": {7: (0, 0)}, "Crate": {7: [0]}}, "hidden": []}
    asks = {"move": Ask("Robot"), "lift": Ask("Robot", "Crate"), "push": Ask("Robot")}
    assert len(play(hosted(showing(**shared, asks=asks), 2, validate=False), 2)) == 2
    gone = asking(move=Ask(["gone"]))
    assert play(hosted(showing(**gone, terminated=True), 2), 2)[1].terminated.tolist() == [0, 1]


def test_an_error_shows_the_envs_own_traceback_alone():
    class Broken(Yard):
        def step(self, actions):
            return {}["lever"]

    with pytest.raises(
        EnvError, match=r"(?s)env 0 at step 1 failed.*\{\}\[.lever.\].*KeyError"
    ) as error:
        play(hosted(Broken), 1)
    assert "hosting/hosted.py" not in str(error.value)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"id": "support.guests:Yard", "kwargs": {"levl": 2}}, "Did you mean env.kwargs.level?"),
        ({"id": "support.guests:Faulty"}, "env.kwargs.fault must be set"),
        ({"id": "support.guests:Yrd"}, "env.id: cannot import support.guests:Yrd"),
        ({"id": "no_such_module:Yard"}, "No module named 'no_such_module'"),
        ({"id": "Yard"}, "env.id must look like module:Class"),
        ({"id": "os:system", "kwargs": {"command": "true"}}, "os:system is not a subclass"),
        ({"id": "subprocess:Popen", "kwargs": {"args": "true"}}, "Popen is not a subclass"),
        ({"id": "support.guests:Yard", "wrappers": ["a.B"]}, "wrappers are for Gymnasium's"),
        ({"id": "support.guests:Counter", "wrappers": ["os.system"]}, "not a Gymnasium wrapper"),
        ({}, "env=custom needs env.id"),
    ],
)
def test_only_a_fitting_class_is_called(config, message):
    with pytest.raises(ConfigError) as refusal:
        hosted(None, **config)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    "build",
    [
        lambda: envs.Spaces(actions={}),
        lambda: envs.Spaces(actions={"a": envs.Categorical(["x"])}),
        lambda: envs.Spaces(entities={"A": "xy"}, actions={"a": envs.SelectEntity()}),
        lambda: envs.Spaces(entities={"A": []}, actions={"a": ["x", "y"]}),
        lambda: envs.Categorical([]),
        lambda: envs.Continuous([1], [0]),
    ],
)
def test_spaces_that_make_no_sense_are_refused(build):
    with pytest.raises(EnvError):
        build()


def test_global_generators_give_each_env_its_own_stream():
    def rewards(seed, envs=slice(None)):
        return np.array([step.reward for step in play(hosted(Yard, 4, seed=seed), 9, envs)])

    np.random.seed(5)
    before = random.getstate(), torch.get_rng_state().tolist()
    first = rewards(0)
    assert (random.getstate(), torch.get_rng_state().tolist()) == before
    assert np.random.rand() == np.random.RandomState(5).rand()
    random.seed(1)
    np.testing.assert_equal(rewards(0, slice(2, 3))[:, 0], first[:, 2])
    assert len({*(first[0] % 1), *(rewards(1)[0] % 1)}) == 8
    batch = hosted(Yard, 40).observe().entities
    for kind, column in ((0, 0), (0, 1), (1, 0)):  # from NumPy, torch and random
        drawn = batch.features[batch.kinds == kind, column]
        assert len(set(drawn)) == len(drawn) > 20


def test_a_snapshot_is_restored_by_playing_again():
    env, other = hosted(Yard, 5), hosted(Yard, 5)
    play(env, 11)
    assert not other.restore(env.snapshot()).any()
    np.testing.assert_equal(play(other, 12, start=11), play(env, 12, start=11))


def test_an_episode_that_cannot_be_played_again_gives_way_to_a_new_one(monkeypatch):
    env = hosted(Counter, 2, kwargs={"length": 9})
    play(env, 4)
    shorter = hosted(Counter, 2, kwargs={"length": 2})
    assert shorter.restore(env.snapshot()).tolist() == [True, True]
    assert shorter.observe().global_features.tolist() == [[0], [0]]
    monkeypatch.setattr(hosting, "LONGEST_REPLAY", 4)
    play(env, 1, slice(1, 2))
    assert env.restore(env.snapshot()).tolist() == [False, True]
    assert env.observe().global_features.tolist() == [[4], [0]]
