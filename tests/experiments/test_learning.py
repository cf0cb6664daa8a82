"""The default recipes reach their scores."""

import pytest

from experiments import fit, load_config

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("env", "figure", "target"),
    [("multi_snake", "eval/return", 0.99), ("snake", "eval/foods", 100)],
)
def test_the_recipe_reaches_its_score(tmp_path, env, figure, target):
    assert fit(load_config([f"env={env}"]), folder=tmp_path).summary[figure] >= target
