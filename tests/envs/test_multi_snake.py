import numpy as np
import pytest

from envs.snake.multi import BODY, FOOD, HEAD, MultiSnake
from envs.streams import keys_for

UP, DOWN, LEFT, RIGHT = range(4)


def game(bodies, foods, **kwargs):
    env = MultiSnake(1, num_snakes=len(bodies), **kwargs)
    env.reset(keys_for(0, "env", 1))
    for snake, body in enumerate(bodies):
        env.boards.bodies[0, snake, : len(body)], env.boards.lengths[0, snake] = body, len(body)
    env.boards.foods[0] = foods
    return env


def move(env, *moves):
    return env.step({"move": np.array(moves)})


def test_own_food_grows_the_snake_and_comes_back_elsewhere():
    step = move(game([[(3, 3)], [(7, 7)]], [(3, 4), (0, 0)]), UP, LEFT)
    features, kinds = step.obs.entities.features, step.obs.entities.kinds
    assert (step.reward[0], step.ended[0], step.obs.global_features[0, 0]) == (0.05, False, 1)
    assert features[kinds == HEAD].tolist() == [[3, 4, 0], [6, 7, 1]]
    assert features[kinds == BODY].tolist() == [[3, 3, 0]]
    assert features[kinds == FOOD][0, :2].tolist() not in ([3, 4], [3, 3], [6, 7], [0, 0])


@pytest.mark.parametrize(
    ("bodies", "moves"),
    [
        ([[(0, 5)]], [LEFT]),  # a wall
        ([[(5, 9)]], [UP]),
        ([[(5, 5), (5, 4), (4, 4), (4, 5)]], [LEFT]),  # its own tail
        ([[(5, 5)], [(6, 5)]], [RIGHT, UP]),  # a snake that has yet to move
        ([[(2, 1)], [(6, 5)]], [UP, UP]),  # foreign food
    ],
)
def test_what_ends_the_game(bodies, moves):
    step = move(game(bodies, [(1, 1), (2, 2)][: len(bodies)]), *moves)
    assert (step.terminated[0], step.reward[0]) == (True, 0)


def test_a_later_snake_may_enter_a_cell_that_an_earlier_one_left():
    assert not move(game([[(6, 5)], [(5, 5)]], [(1, 1), (2, 2)]), UP, RIGHT).ended[0]


def test_full_length_pays_one_in_all_and_ends_the_game():
    env, total = game([[(0, 0)]], [(1, 0)], max_snake_length=5), 0
    for x in range(1, 5):
        env.boards.foods[0] = (x, 0)
        step = move(env, RIGHT)
        total += step.reward[0]
        assert step.terminated[0] == (x == 4)
    assert total == pytest.approx(1)


def test_a_full_snake_eats_without_reward_while_another_grows():
    env = game([[(1, 0), (0, 0)], [(5, 5)]], [(2, 0), (9, 9)], max_snake_length=2)
    step = move(env, RIGHT, UP)
    assert (step.reward[0], step.ended[0], env.boards.lengths[0, 0]) == (0, False, 2)


def test_the_time_limit_truncates_and_keeps_the_last_frame():
    env = game([[(0, 0)]], [(9, 9)], max_steps=2)
    move(env, UP)
    step = move(env, UP)
    assert (step.truncated[0], step.terminated[0]) == (True, False)
    assert (step.final.global_features[0, 0], step.obs.global_features[0, 0]) == (2, 0)
    assert step.final.entities.features[0].tolist() == [0, 2, 0]


def duel(heads, foods, **kwargs):
    """50 matches that all start from the same board."""
    env = MultiSnake(100, num_snakes=2, num_players=2, **kwargs)
    env.reset(keys_for(0, "env", 100))
    env.boards.bodies[:, :, 0], env.boards.foods[:] = heads, foods
    return env


@pytest.mark.parametrize(
    ("moves", "kwargs", "reward", "lead"),
    [
        ((0, 1), {}, None, 0.1),  # the first eats
        ((2, 1), {}, -1, 0),  # the first hits a wall
        ((2, 3), {}, 0, 0),  # both do
        ((0, 1), {"max_snake_length": 2}, 1, 1),
        ((3, 2), {"max_snake_length": 2}, -1, -1),
        ((0, 2), {"max_snake_length": 2}, 0, 0),
        ((0, 1), {"max_steps": 1}, 1, 0.1),
    ],
)
def test_a_duel_is_zero_sum(moves, kwargs, reward, lead):
    step = duel([(0, 0), (9, 9)], [(0, 1), (8, 9)], **kwargs).step({"move": np.tile(moves, 50)})
    assert (step.terminated == (reward is not None)).all() and not step.truncated.any()
    assert step.reward[:2].tolist() == [reward or 0, -(reward or 0)]
    assert (step.training_reward - step.reward)[:2] == pytest.approx([lead, -lead])


def test_neither_seat_has_the_advantage_and_each_sees_itself_first():
    env = duel([(3, 3), (5, 3)], [(0, 1), (8, 9)])
    rows = env.observe(slice(0, 2)).entities.features.tolist()
    assert rows[:4] == [[3, 3, 0], [5, 3, 1], [0, 1, 0], [8, 9, 1]]
    assert rows[4:] == [[5, 3, 0], [3, 3, 1], [8, 9, 0], [0, 1, 1]]
    first = env.step({"move": np.tile([3, 2], 50)}).reward[::2]  # both make for one cell
    assert set(first) == {-1, 1} and abs(first.mean()) < 0.3
