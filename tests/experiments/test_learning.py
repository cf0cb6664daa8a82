"""The default recipes reach their scores."""

import pytest

from experiments import fit, load_config

pytestmark = pytest.mark.slow


def score(folder, *overrides, figure="eval/return"):
    return fit(load_config(overrides), folder=folder).summary[figure]


def test_the_main_job_eats_100_foods(tmp_path):
    assert score(tmp_path, "env=snake", "net=roguenet", figure="eval/foods") >= 100


@pytest.mark.parametrize(
    ("env", "target"),
    [
        *[(env, 1 - 1e-9) for env in ("bandit", "count", "not_hotdog", "xor")],
        *[(env, 0.99) for env in ("cherry_pick", "floor_is_lava", "minefield", "move_to_origin")],
        ("multi_snake", 0.99),
        ("pick_matching_balls", 0.995),
        ("minesweeper", 0.9),
        ("treasure_hunt", 4.5),
    ],
)
def test_each_recipe_reaches_its_score(tmp_path, env, target):
    assert score(tmp_path, f"env={env}") >= target


def test_lava_cannot_be_learned_without_relative_positions(tmp_path):
    assert score(tmp_path, "env=floor_is_lava", "net.relpos_encoding=null") < 0.3


@pytest.mark.parametrize(("cheat", "best"), [(False, 1), (True, 2)])
def test_the_hidden_throw_helps_only_a_cheat(tmp_path, cheat, best):
    found = score(tmp_path, "env=rock_paper_scissors", f"env.kwargs.cheat={cheat}")
    assert found == pytest.approx(best, abs=0.08)


@pytest.mark.parametrize(
    ("env", "target"),
    [
        *[("CartPole-v1", 475), ("Acrobot-v1", -90), ("Pendulum-v1", -200)],
        *[("LunarLander-v3", 200), ("MiniGrid-DoorKey-5x5-v0", 0.9)],
    ],
)
def test_each_gymnasium_recipe_reaches_its_score(tmp_path, env, target):
    assert score(tmp_path, "env=gymnasium", f"env.id={env}") >= target
