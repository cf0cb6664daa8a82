from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st

from envs.episodes import EpisodeCounter, join_episodes
from envs.errors import ConfigError, EnvError
from envs.hosting.gym.adapter import Translator
from support.builders import make_ppo
from support.guests import Counter, Echo
from support.hosts import guest_of, hosted, play

LEAVES = st.sampled_from(
    [
        Discrete(3, start=-1),
        MultiDiscrete([[2, 3], [4, 5]], start=[[0, 5], [-2, 0]]),
        MultiDiscrete([3], dtype=np.int8),
        MultiBinary([2, 2]),
        Box(-1, 3, ()),
        Box(np.float32([0, -np.inf]), np.float32([np.inf, 2])),
        Box(0.1, 0.3, (2, 1), np.float64),
        Box(-2, 2, (3,), np.int16),
        Box(0, 255, (2,), np.uint8),
        Box(0, 1, (2,), bool),
    ]
)


def nestings(leaves):
    def wrap(children):
        by_key = st.dictionaries(st.sampled_from("abc"), children, min_size=1)
        return by_key.map(Dict) | st.lists(children, min_size=1, max_size=3).map(Tuple)

    return st.recursive(leaves, wrap, max_leaves=5)


RAGGED = st.sampled_from(
    [
        Box(0, 255, (3, 8, 9), np.uint8),
        spaces.Sequence(Dict(a=Discrete(2), b=Box(0, 1, (2,)))),
        spaces.Sequence(Tuple([Discrete(2), Box(0, 1, (2,))]), stack=True),
        spaces.Graph(Box(0, 1, (2,)), Discrete(3)),
        spaces.Graph(Discrete(3), None),
    ]
)


def read(space, *values):
    return Translator(space, Discrete(2)).batch([(value, None) for value in values])


@given(observations=nestings(LEAVES | RAGGED), actions=nestings(LEAVES))
def test_any_spaces_give_sound_frames_and_legal_actions(observations, actions):
    env = hosted(partial(Echo, observations, actions), 2)
    play(env, 6)
    assert len(guest_of(env).log) == 6


def test_discrete_values_are_one_hot_whatever_the_nesting():
    space = Tuple([Discrete(3, start=4), MultiDiscrete([[2, 3], [4, 5]])])
    (row,) = read(space, (5, np.array([[1, 0], [3, 4]]))).global_features
    assert (len(row), np.flatnonzero(row).tolist()) == (17, [1, 4, 5, 11, 16])


def test_the_order_of_a_dicts_keys_does_not_matter():
    space = Dict(b=Box(0, 9, (1,)), a=Box(0, 9, ()))
    features = read(space, {"a": 1, "b": [2]}, {"b": [2], "a": 1}).global_features
    np.testing.assert_equal(features[0], features[1])


@pytest.mark.parametrize(
    ("shape", "dtype", "image"),
    [
        ((7, 7, 3), np.uint8, (7, 7, 3)),
        ((3, 8, 9), np.float32, (8, 9, 3)),
        ((6, 6, 6), np.float32, (6, 6, 6)),
        ((4, 16, 20, 3), np.uint8, (16, 20, 12)),
        ((16, 20), np.uint8, (16, 20, 1)),
        ((16, 20), np.float32, None),
        ((4, 4, 4), np.uint8, None),
    ],
)
def test_images_get_their_channels_last(shape, dtype, image):
    value = np.zeros(shape, dtype)
    value[tuple(2 if side == (image or shape)[0] else 0 for side in shape)] = 1
    batch = read(Box(0, 1, shape, dtype), value)
    if image is None:
        assert batch.global_features.shape == (1, value.size)
    else:
        (found,) = batch.images["image"]
        assert (found.shape, found.dtype, found[2].sum()) == (image, dtype, 1)


def test_sequences_and_graphs_are_entities():
    space = Dict(g=spaces.Graph(Box(0, 9, (1,)), Box(0, 9, (1,))), s=spaces.Sequence(Discrete(2)))
    graph = spaces.GraphInstance(np.array([[4], [5]]), np.array([[7]]), np.array([[1, 0]]))
    lone = spaces.GraphInstance(np.array([[6]]), None, None)
    entities = read(space, {"g": graph, "s": (1,)}, {"g": lone, "s": ()}).entities
    assert (entities.counts.tolist(), entities.kinds.tolist()) == ([4, 1], [0, 0, 1, 2, 0])
    assert entities.features.tolist() == [[4, 0, 0], [5, 0, 0], [7, 5, 4], [0, 1, 0], [6, 0, 0]]


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (Dict(note=spaces.Text(5)), None, "Text space of 'note'.*FilterObservation"),
        (spaces.Sequence(spaces.Sequence(Discrete(2))), None, "no network reads the Sequence"),
        (Discrete(10**9), None, "limit of 100,000"),
        (Discrete(3), 3, r"'obs' holds 3, outside range\(0, 3\)"),
        (
            Box(0, 1, (2,)),
            [1, 2, 3],
            r"'obs' must be numbers of the shape \[2\], not the shape \[3",
        ),
        (Dict(a=Discrete(2)), {"b": 1}, r"does not fit its spaces: KeyError\('a'\)"),
        (spaces.Sequence(Box(0, 1, ())), (0, np.nan), "Item 1 has nan as its feature 'item'"),
    ],
)
def test_what_cannot_be_read_is_named(space, value, message):
    with pytest.raises(EnvError, match=message):
        read(space, value)


ON_OFF = np.int8([0, 1])


@pytest.mark.parametrize(
    ("space", "mask", "only"),
    [
        (Discrete(3, start=5), np.int8([0, 0, 1]), 7),
        (Discrete(2), [True, False], 0),
        (MultiDiscrete([2, 3]), (ON_OFF, np.int8([1, 0, 0])), [1, 0]),
        (MultiDiscrete([2, 3]), np.array([1, 0, 0, 0, 1], bool), [0, 2]),
        (MultiBinary(2), np.int8([1, 0]), [1, 0]),
        (MultiBinary(2), np.array([1, 0, 0, 1], bool), [0, 1]),
        (Dict(a=Discrete(2), b=Box(1, 1, ())), {"a": ON_OFF, "b": None}, {"a": 1, "b": 1}),
        (Tuple([Discrete(1), Discrete(2)]), (None, ON_OFF), (0, 1)),
        (Tuple([Discrete(2), Discrete(2)]), [False, True, True, False], (1, 0)),
        (Tuple([Discrete(2), Discrete(2)]), np.int8([1, 0, 0, 1]), (0, 1)),
    ],
)
@pytest.mark.parametrize("by_method", [False, True])
def test_masks_are_honoured(space, mask, only, by_method):
    def build():
        env = Echo(action_space=space, mask=None if by_method else mask)
        if by_method:
            env.action_masks = lambda: mask
        return gymnasium.Wrapper(env)

    env = hosted(build)
    play(env, 12)
    np.testing.assert_equal(guest_of(env).unwrapped.log, [only] * 12)


@pytest.mark.parametrize(
    ("mask", "message"), [([0, 0], "allowed no choice of 'action'"), ([1], "needs 2 entries")]
)
def test_bad_masks_are_named(mask, message):
    with pytest.raises(EnvError, match=f"env 0 at step 0.*{message}"):
        hosted(partial(Echo, mask=mask))


def test_the_last_observation_survives_the_reset_and_figures_keep_their_names():
    counter, steps = EpisodeCounter(1), play(hosted(Counter, kwargs={"truncates": True}), 3)
    episodes = join_episodes(counter.count(step) for step in steps)
    assert (steps[2].final.global_features, steps[2].obs.global_features) == (3, 0)
    assert (steps[2].terminated, steps[2].truncated) == (False, True)
    assert episodes == {"return": 6, "length": 3, "seen": 3, "env_length": 9}


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(("cls", "lengths"), [(SyncVectorEnv, (3, 2)), (AsyncVectorEnv, (3, 3))])
def test_the_step_of_an_autoreset_is_never_learned_from(mode, cls, lengths):
    def vector(num_envs):
        return cls([partial(Counter, n, True) for n in lengths[:num_envs]], autoreset_mode=mode)

    env = hosted(vector, 2)
    learner = make_ppo(env, net={"kind": "mlp"}, steps=12, optim={"bs": 1, "update_epochs": 1})
    rollout = learner.collector.collect()
    seen = rollout.store.take(rollout.lessons).frames.tokens.features[:, 0].numpy()
    places, steps = rollout.places[rollout.lessons], rollout.transitions
    assert (steps.reward.take(places) == seen + 1).all()
    assert (steps.truncated.take(places) == (seen + 1 == np.take(lengths, places % 2))).all()
    assert set(rollout.episodes["length"]) == set(rollout.episodes["seen"]) == set(lengths)
    assert learner.step(1.0)["optim/steps"] >= 16
    env.close()


@pytest.mark.parametrize("mode", AutoresetMode)
def test_vector_envs_pass_on_masks_and_settings(mode):
    def vector(num_envs):
        return SyncVectorEnv([partial(Echo, mask=ON_OFF)] * num_envs, autoreset_mode=mode)

    env = hosted(vector, 3)
    play(env, 30)
    assert {action for single in env.env.envs for action in single.log} == {1}
    env.configure({"log": [5]})
    assert env.env.envs[2].log == [5]


class Closing(gymnasium.Env):
    """Ends after a step, in a frame with the mask `last`."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, last, terminates):
        self.last, self.terminates = np.int8(last), terminates

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {"action_mask": np.int8([1, 1])}

    def step(self, action):
        return np.ones(1, np.float32), 1.0, self.terminates, True, {"action_mask": self.last}


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
@pytest.mark.parametrize(
    ("last", "terminates", "kept"), [([1, 0], 0, [1, 0]), ([0, 0], 0, [0, 0]), ([1, 0], 1, [1, 1])]
)
def test_a_truncated_episodes_last_frame_keeps_its_mask(mode, last, terminates, kept):
    def single():
        return Closing(last, bool(terminates))

    def vector(num_envs):
        return SyncVectorEnv([single] * num_envs, autoreset_mode=mode)

    env = hosted(vector if mode else single, 2)
    assert play(env, 1)[0].final.choices["action"].allowed.tolist() == [kept] * 2
    learner = make_ppo(env, net={"kind": "mlp"}, steps=4, optim={"bs": 8})
    assert np.isfinite(learner.step(1.0)["loss/value"])


def test_an_image_is_bytes_in_all_frames_or_in_none():
    image = np.zeros((8, 8, 1), np.uint8)
    with pytest.raises(EnvError, match="uint8 in some frames and not in others"):
        read(Box(0, 255, image.shape, np.uint8), image, image + 0.5)


def test_a_registered_vector_env_is_used_only_when_asked_for():
    config = {"kind": "gymnasium", "id": "CartPole-v1"}
    native, singles = hosted(None, 4, vectorized=True, **config), hosted(None, 4, **config)
    assert native.lockstep and not singles.lockstep and native.spaces == singles.spaces
    assert any(step.idle.any() for step in play(native, 60))
    with pytest.raises(ConfigError, match="cannot be shared"):
        hosted(None, 4, 2, vectorized=True, **config)


def test_an_env_that_samples_a_space_of_its_class_has_its_own_stream():
    class Dice(Counter):
        def step(self, action):
            return self.observation_space.sample(), *super().step(action)[1:]

    env, other = hosted(Dice, 3), hosted(Dice, 3)
    play(env, 4)
    assert not other.restore(env.snapshot()).any()
    assert len(np.unique(play(env, 1)[0].obs.global_features)) == 3
    assert play(other, 1, slice(2, 3))[0].obs.global_features == env.observe().global_features[2]


def test_kwargs_and_wrappers_reach_the_env():
    stack = {"_target_": "gymnasium.wrappers.FrameStackObservation", "stack_size": 3}
    config = {"kind": "gymnasium", "id": "CartPole-v1", "kwargs": {"max_episode_steps": 2}}
    env = hosted(None, wrappers=[stack, "gymnasium.wrappers:FlattenObservation"], **config)
    assert len(env.spaces.global_features) == 12
    assert play(env, 2)[1].truncated.all()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"id": "CartPol-v1"}, "Did you mean: `CartPole`"),
        ({"id": "nowhere:CartPole-v1"}, "No module named 'nowhere'"),
        ({"id": "CartPole-v1", "kwargs": {"gravit": 1}}, "env.kwargs: .*'gravit'"),
        ({"id": "CartPole-v1", "wrappers": ["gymnasium.wrappers.TimeLimit"]}, "steps must be set"),
        ({"id": "Acrobot-v1", "wrappers": ["gymnasium.wrappers.NormalizeReward"]}, "scale_returns"),
        ({"id": "Acrobot-v1", "vectorized": True}, "vector entry point"),
    ],
)
def test_bad_settings_are_named(config, message):
    with pytest.raises(ConfigError, match=message):
        hosted(None, kind="gymnasium", **config)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("observation", ["rays", "planes"])
def test_snake_is_a_sound_gymnasium_env(observation):
    env = gymnasium.make(
        "envs.snake.gym:Snake-v0", observation=observation, walls=True, grid_size=6
    )
    check_env(env.unwrapped)
    env.reset(seed=0)
    *_, (_, reward, terminated, _, info) = [env.step(1) for _ in range(3)]
    assert (reward, terminated, info["won"]) == (-10, True, 0)
