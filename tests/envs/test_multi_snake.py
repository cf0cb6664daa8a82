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
