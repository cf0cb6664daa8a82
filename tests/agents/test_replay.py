import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents.learner import nested
from agents.ragged import Column
from agents.replay.buffer import ENDED, UNKNOWN, Moves, Replay
from agents.replay.config import ReplayConfig
from agents.replay.priorities import SumTree
from envs.errors import ConfigError


def frames(numbers, counts):
    """Frame i shows i, and has rows that all hold i."""
    return {"plain": numbers, "ragged": Column(counts, np.repeat(numbers, counts))}


def replay_of(capacity, memory=1 << 30, **settings):
    like = frames(np.arange(2), np.ones(2, int))
    return Replay(ReplayConfig(capacity=capacity, min_fill=0, **settings), like, {}, memory)


def add(replay, previous, *, reward=0, terminated=False, counts=1):
    numbers = replay.count + np.arange(len(previous))
    own = [np.resize(x, len(numbers)) for x in (np.float32(reward), terminated, counts)]
    replay.add(
        frames(numbers, own[2]), Moves(numbers, numbers, own[0], own[1], np.array(previous)), {}
    )


@given(
    st.integers(8, 30),
    st.lists(st.lists(st.integers(0, 40), min_size=1, max_size=4), min_size=1, max_size=40),
    st.integers(1, 9),
)
def test_ragged_frames_come_back_whole_also_from_pieces(capacity, batches, interval):
    replay, counts, files = replay_of(capacity, prioritised=True), [], {}
    for number, own in enumerate(batches):
        add(replay, replay.count - 1 + np.arange(len(own)), counts=own)
        counts += own
        if number % interval == 0 or number == len(batches) - 1:
            files = {name: files.get(name) or replay.piece(name) for name in replay.pieces()}
    copy = replay_of(capacity, prioritised=True)
    copy.restore(
        replay.state() | {k: x for name in files for k, x in nested(name, files[name]).items()}
    )
    numbers = np.arange(replay.count - replay.size, replay.count)
    for own in (replay, copy):
        found = own.frames(numbers % capacity)
        np.testing.assert_equal(found, frames(numbers, np.array(counts)[numbers]))
        assert own.usable == len(numbers) - 1
        if own.usable:
            drawn = own.draw(np.uint64(1), 2 * capacity, 1)[0]
            assert set(own.frames(drawn)["plain"]) == set(numbers[:-1])
    assert copy.pieces() == list(files)


def test_windows_stop_at_a_termination_and_bootstrap_at_a_truncation():
    replay = replay_of(16)
    add(replay, [UNKNOWN, 0, 1], reward=[1, 2, 4], terminated=[False, False, True])
    add(replay, [UNKNOWN, 3, 4], reward=[1, 2, 99])  # whose last frame has no move
    gain, discount, ahead = replay.window(np.array([0, 1, 2, 3, 4]), 2, 0.5)
    assert gain.tolist() == [2, 4, 4, 2, 2]
    assert discount.tolist() == [0.25, 0, 0, 0.25, 0.5]
    assert ahead[[0, 3, 4]].tolist() == [2, 5, 5]
    assert replay.path(np.array([1, 4]), 3).T.tolist() == [
        [1, 2, ENDED, ENDED],
        [4, 5, UNKNOWN, UNKNOWN],
    ]
    assert set(replay.draw_evenly(np.uint64(0), 200)) == {0, 1, 2, 3, 4}


def test_priorities_give_their_frequencies_and_weights():
    replay = replay_of(100, prioritised=True, alpha=1, epsilon=1e-12)
    add(replay, [UNKNOWN] * 3, terminated=True)
    replay.prioritise(np.arange(3), np.float32([1, -1, 2]))
    slots, weights = replay.draw(np.uint64(0), 400, beta=1)
    assert np.bincount(slots).tolist() == [100, 100, 200]
    np.testing.assert_allclose(weights, np.array([1, 1, 0.5])[slots])


@given(st.integers(1, 700), st.integers(0, 99))
def test_the_tree_draws_by_the_cumulative_sum(size, seed):
    rng, tree = np.random.default_rng(seed), SumTree(size)
    slots = rng.choice(size, size // 3 + 1, replace=False)
    tree.set(slots, rng.random(len(slots)) ** 9)
    drawn = np.bincount(tree.draw(np.uint64(seed), 1000), minlength=size)
    assert not drawn[tree.leaves == 0].any()
    assert np.abs(drawn - 1000 * tree.leaves / tree.leaves.sum()).max() < 2


def test_a_replay_that_cannot_fit_is_refused_at_once_or_when_frames_grow():
    with pytest.raises(ConfigError, match=r"replay\.capacity=2,000,000,000 needs"):
        replay_of(2_000_000_000)
    replay = replay_of(100, memory=20_000)
    with pytest.raises(ConfigError, match="lower it"):
        add(replay, [UNKNOWN], counts=5000)
    assert replay.count == 0
