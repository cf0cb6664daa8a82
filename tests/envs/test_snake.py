import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from envs.snake.env import Snake
from envs.snake.views import BODY, FOOD, HEAD, WALL
from envs.streams import keys_for

UP, RIGHT, DOWN, LEFT = range(4)
STEPS = [(0, 1), (1, 0), (0, -1), (-1, 0)]


def game(foods=None, seed=0, **kwargs):
    env = Snake(1, **kwargs)
    env.reset(keys_for(seed, "env", 1))
    if foods is not None:
        place(env, foods)
    return env


def place(env, foods):
    env.games["food_count"] = len(foods)
    env.games["food"][0, : len(foods)] = [y * env.boards.size + x for x, y in foods]


def foods_of(env):
    cells = env.games["food"][0, : env.games["food_count"][0]]
    return [(cell % env.boards.size, cell // env.boards.size) for cell in cells.tolist()]


def move(env, *headings):
    return [env.step({"move": np.array([heading])}) for heading in headings][-1]


def rows(batch, kind):
    return batch.entities.features[batch.entities.kinds == kind].tolist()


@given(seed=st.integers(0, 999), size=st.integers(4, 7), walls=st.booleans())
def test_follows_a_list_based_model_of_the_rules(seed, size, walls):
    env, rng = game(seed=seed, grid_size=size, walls=walls), np.random.default_rng(seed)
    body, heading = [(size // 2 - i, size // 2) for i in range(3)], RIGHT

    def relative(cell, origin):
        (fx, fy), dx, dy = STEPS[heading], cell[0] - origin[0], cell[1] - origin[1]
        turned = dx * fy - dy * fx, dx * fx + dy * fy
        return [v if walls else (v + (size - 1) // 2) % size - (size - 1) // 2 for v in turned]

    def target(turn):
        x, y = np.add(body[0], STEPS[(heading + turn - 1) % 4]).tolist()
        cell = x % size, y % size
        return None if (walls and cell != (x, y)) or cell in body[:-1] else cell

    for _ in range(150):
        foods, obs = foods_of(env), env.observe()
        assert len(set(foods) - set(body)) == len(foods) in (1, 2, 3, 4)
        assert rows(obs, FOOD) == [[*relative(food, body[0]), 0, 0, 0] for food in foods]
        assert rows(obs, BODY) == [
            [*relative(cell, body[0]), len(body) - i, *relative(body[i - 1], cell)]
            for i, cell in enumerate(body)
            if i
        ]
        turn = rng.choice([turn for turn in range(3) if target(turn)] or [1])
        step, cell = env.step({"turn": np.array([turn])}), target(turn)
        if cell is None:
            assert (step.reward[0], step.training_reward[0], step.terminated[0]) == (-10, -1, True)
            assert step.metrics["foods"] == len(body) - 3
            break
        body, heading = [cell, *(body if cell in foods else body[:-1])], (heading + turn - 1) % 4
        if step.ended[0]:
            assert step.truncated[0] or len(body) == size**2
            break
        assert step.reward[0] == pytest.approx(9.99 if cell in foods else -0.01)
        assert step.training_reward[0] == (env.food_value if cell in foods else 0)


def test_first_frame_worked_by_hand():
    obs = game([(12, 9)], walls=True).observe()
    assert rows(obs, HEAD) == [[0, 0, 3, 0, 0]]
    assert rows(obs, BODY) == [[0, -1, 2, 0, 1], [0, -2, 1, 0, 1]]
    assert rows(obs, FOOD) == [[1, 2, 0, 0, 0]]
    assert sorted(row[:2] for row in rows(obs, WALL)) == [[-10, 0], [0, -11], [0, 10], [11, 0]]


def test_rays_wrap_and_show_the_nearest():
    env = game([(10, 13), (10, 15), (8, 8)], observation="rays")
    seen = dict(zip(env.spaces.global_features, env.observe().global_features[0] * 19, strict=True))
    expected = {"food_up": 3, "food_down": 15, "food_down_left": 2, "food_up_right": 18}
    assert {k: round(v) for k, v in seen.items() if v} == expected | {
        "body_left": 1,
        "body_right": 18,
    }


def test_a_reversal_is_ignored_and_costs_extra():
    env = game([(0, 0)], observation="rays", food_value=None)
    step = move(env, LEFT)
    assert step.reward[0] == step.training_reward[0] == pytest.approx(-0.21)
    assert (env.games["heading"][0], step.ended[0]) == (RIGHT, False)


@pytest.mark.parametrize(("meals", "dies"), [(1, False), (2, True)])
def test_only_the_tails_cell_is_safe(meals, dies):
    env = game(observation="rays")
    for meal in range(meals):
        place(env, [(11 + meal, 10)])
        move(env, RIGHT)
    place(env, [(0, 0)])
    assert move(env, UP, LEFT, DOWN).terminated[0] == dies


def test_starving_truncates_and_learners_bootstrap_without_the_penalty():
    env = game([(0, 0)], observation="rays", grid_size=5)
    assert not move(env, *[RIGHT] * 49).ended[0]
    step = move(env, RIGHT)
    assert (step.truncated[0], step.terminated[0], step.training_reward[0]) == (True, False, 0)
    assert step.reward[0] == pytest.approx(-5.01)


def test_a_full_board_wins():
    env = game(observation="rays", grid_size=4)
    for heading in [UP, RIGHT, RIGHT, RIGHT] * 100:  # a cycle through every cell
        if (step := move(env, heading)).ended[0]:
            break
    assert step.terminated[0]
    assert (step.metrics["won"][0], step.metrics["foods"][0]) == (True, 13)
    assert step.reward[0] == pytest.approx(9.99)


def test_the_numbers_of_foods_have_the_stated_odds():
    env = Snake(8000, grid_size=6)
    env.reset(keys_for(0, "env", 8000))
    assert np.bincount(env.games["food_count"]) / 8000 == pytest.approx([0, *[0.25] * 4], abs=0.02)
    env.games["food_count"], env.games["food"][:, 0] = 1, 3 * 6 + 4
    env.step({"turn": np.ones(8000, np.int64)})
    assert np.bincount(env.games["food_count"]) / 8000 == pytest.approx([0, 0.5, 0.5], abs=0.02)
    shares = np.bincount(env.games["food"][:, 0], minlength=36) / 8000
    assert shares == pytest.approx(
        [0 if 19 <= cell <= 22 else 1 / 32 for cell in range(36)], abs=0.01
    )


def test_planes_show_the_board_with_its_top_row_first():
    env = Snake(1, grid_size=4, observation="planes")
    env.reset(keys_for(0, "env", 1))
    env.games["food_count"], env.games["food"] = 1, 0
    (board,) = env.step({"move": np.array([0])}).obs.images["board"]  # up from (2, 2)
    head, body, food, *others = np.moveaxis(board, 2, 0)
    assert (np.argwhere(head).tolist(), np.argwhere(food).tolist()) == ([[0, 2]], [[3, 0]])
    assert body[1].tolist() == pytest.approx([0, 1 / 3, 2 / 3, 0]) and body.sum() == 1
    assert [np.unique(plane).item() for plane in others] == [0, 1, 1 / 32]
