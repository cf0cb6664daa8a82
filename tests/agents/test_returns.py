import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents.learner import alone
from agents.returns import ReturnScaler, Transitions, advantages, explained_variance


def one_env(*columns):
    return Transitions(*[np.array(column)[:, None] for column in columns])


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"), [(False, True, 8), (True, False, -1), (True, True, -1)]
)
def test_a_time_limit_is_not_the_end_of_the_world(terminated, truncated, expected):
    steps = one_env([1.0, 0], [2.0, 100], [10.0, 7], [terminated, False], [truncated, False])
    assert advantages(steps, gamma=0.9, gae_lambda=0.95)[0, 0] == pytest.approx(expected)


def test_three_steps_worked_by_hand():
    # The one-step errors are 1, -1 and 4.
    steps = one_env([1.0, 0, 2], [1.0, 2, 2], [2.0, 2, 8], [False] * 3, [False] * 3)
    assert advantages(steps, gamma=0.5, gae_lambda=0.5).ravel().tolist() == [1, 0, 4]
    assert advantages(steps, gamma=0.5, gae_lambda=0).ravel().tolist() == [1, -1, 4]


@given(seed=st.integers(0, 999), gamma=st.floats(0, 1))
def test_lambda_one_gives_the_bootstrapped_return(seed, gamma):
    rng = np.random.default_rng(seed)
    (reward, value, final), (terminated, truncated) = (
        rng.normal(size=(3, 9)),
        rng.random((2, 9)) < 0.2,
    )
    next_value = np.where(truncated, final, [*value[1:], final[-1]])

    def whole_return(t):
        if terminated[t]:
            return reward[t]
        return reward[t] + gamma * (final[t] if truncated[t] or t == 8 else whole_return(t + 1))

    found = advantages(
        one_env(reward, value, next_value, terminated, truncated), gamma=gamma, gae_lambda=1
    )
    assert found.ravel() + value == pytest.approx([whole_return(t) for t in range(9)])


def test_explained_variance():
    target = np.array([0.0, 2, 4])
    assert [explained_variance(v, target) for v in (target + 1, target / 2, target * 0)] == [
        1,
        0.75,
        0,
    ]
    assert explained_variance(target, np.ones(3)) == 0


def test_rewards_are_divided_by_the_deviation_of_the_running_return():
    scaler, reward = ReturnScaler(1, gamma=0.5), np.array([[4.0], [4.0]])
    scaler.scale(reward, np.array([[True], [False]]), alone)
    scaled = scaler.scale(reward, np.array([[False], [False]]), alone)
    assert scaled == pytest.approx(reward / np.std([4, 4, 6, 7], ddof=1))
