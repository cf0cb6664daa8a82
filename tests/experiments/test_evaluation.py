import numpy as np
import pytest

from agents.compute import Compute
from envs.config import EnvConfig
from envs.factory import EnvFactory
from envs.snake.views import ENTITY_SPACES
from envs.streams import to_unit
from experiments.config.schema import EvalConfig
from experiments.evaluation import Evaluator, Job


class Straight:
    """Goes straight on, or with keys turns at random."""

    spaces = ENTITY_SPACES

    def act(self, batch, keys=None):
        return {
            "turn": np.ones(batch.size, np.int64)
            if keys is None
            else (3 * to_unit(keys)).astype(int)
        }


def score(stream="test", kwargs=None, **settings):
    env = EnvConfig(kwargs=kwargs or {"grid_size": 6, "walls": True})
    return Evaluator(EvalConfig(**settings), EnvFactory(env), Straight(), Compute()).evaluate(
        Job(0, stream)
    )


def test_scores_are_the_games_own_reward_over_whole_episodes():
    scores = score(episodes=50)  # two free cells, then the wall
    assert (scores["eval/episodes"], scores["eval/length"], scores["eval/cut"]) == (50, 3, 0)
    assert scores["eval/foods"] > 0
    assert scores["eval/return"] == pytest.approx(10 * scores["eval/foods"] - 10.02)


def test_the_number_of_envs_changes_no_score_but_the_stream_does():
    scores = [score(episodes=10, greedy=False, num_envs=count) for count in (1, 3, 10, None)]
    assert all(other == pytest.approx(scores[0]) for other in scores[1:])
    assert score("other", episodes=10, greedy=False)["eval/length"] != scores[0]["eval/length"]


def test_cut_episodes_count_with_what_they_had_reached():
    scores = score(kwargs={"grid_size": 20}, episodes=100, steps=15)
    assert (scores["eval/cut"], scores["eval/length"]) == (100, 15)
    assert scores["eval/foods"] > 0
    assert scores["eval/return"] == pytest.approx(10 * scores["eval/foods"] - 0.15)
