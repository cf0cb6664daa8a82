import io

import numpy as np
import pytest
from rich.console import Console

from agents.compute import Compute
from envs.config import EnvConfig
from envs.errors import ConfigError
from envs.factory import EnvFactory
from envs.snake.views import ENTITY_SPACES
from envs.streams import to_unit
from experiments import fit, load_config
from experiments.config.schema import EvalConfig
from experiments.evaluation import Evaluator
from experiments.intervals import student_t, wilson
from experiments.scoring import Job
from experiments.screen import Screen
from support.guests import Counter
from support.runs import logged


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


def baseline(name, env, opponent=None, **settings):
    config = EvalConfig(**{"episodes": 200, "opponent": opponent} | settings)
    return Evaluator(config, EnvFactory(env), name, Compute()).evaluate(Job(0, "test"))


@pytest.mark.parametrize("observation", ["entities", "rays"])
@pytest.mark.parametrize(("size", "walls"), [(4, True), (6, True), (4, False), (5, False)])
def test_the_hamiltonian_snake_always_wins(observation, size, walls):
    env = EnvConfig(kwargs={"grid_size": size, "walls": walls, "observation": observation})
    assert baseline("hamiltonian", env, episodes=20)["eval/won"] == 1


def test_the_greedy_snake_eats_and_a_missing_baseline_is_named():
    env = EnvConfig(kwargs={"grid_size": 9, "walls": True})
    assert baseline("greedy", env)["eval/foods"] > 12 > 1 > baseline("random", env)["eval/foods"]
    with pytest.raises(ConfigError, match=r"baseline of this env: random, greedy$"):
        baseline("hamiltonian", env)
    with pytest.raises(ConfigError, match="has one player"):
        baseline("greedy", env, "random")
    assert baseline("greedy", env, "random", opponent_only=True) == baseline("random", env)


DUEL = EnvConfig(id="multi_snake", kwargs={"num_snakes": 2, "num_players": 2})


def test_matches_give_rates_over_both_seats_with_intervals():
    even, easy = (
        baseline("greedy", DUEL, "greedy", episodes=600),
        baseline("greedy", DUEL, "random"),
    )
    assert even["eval/win"] == pytest.approx(even["eval/loss"], abs=0.12)
    assert even["eval/return"] == pytest.approx(even["eval/win"] - even["eval/loss"])
    assert sum(even[f"eval/{x}"] for x in ("win", "draw", "loss")) == pytest.approx(1)
    assert 0.9 < easy["eval/win_low"] < easy["eval/win"] <= easy["eval/win_high"] <= 1
    assert baseline("greedy", DUEL, "random", num_envs=7) == pytest.approx(easy)
    assert baseline("random", DUEL, "greedy")["eval/loss"] > 0.9


def test_intervals_match_the_tables():
    quantiles = [student_t(freedom) for freedom in (1, 2, 4, 9, 30, 10**6)]
    assert quantiles == pytest.approx([12.706, 4.303, 2.776, 2.262, 2.042, 1.960], abs=1e-3)
    assert wilson(0.0, 10) == pytest.approx((0, 0.2775), abs=1e-4)
    assert wilson(0.5, 100) == pytest.approx((0.4038, 0.5962), abs=1e-4)


def test_the_best_checkpoints_score_is_not_the_one_that_chose_it(tmp_path):
    noise = np.random.default_rng(0)

    class Noise(Counter):
        def step(self, action):
            return self.buffer, noise.normal(), True, False, {}

    own = "rollout={num_envs:2,steps:1}", "optim.bs=2", "total_timesteps=40", "threads=1"
    config = load_config([*own, "eval={interval:2,episodes:1}", "quiet=true", "device=cpu"])
    chosen, reported = [], []
    for config.seed in range(9):
        run = fit(config, env=Noise, folder=tmp_path / str(config.seed))
        chosen.append(max(line["eval/return"] for line in logged(run.folder)))
        reported.append(run.summary["best/return"])
    assert np.mean(chosen) > 1.3 > 0.8 > abs(np.mean(reported))  # the best of 20 averages 1.87


def test_watching_draws_the_first_episode_for_a_while():
    console = Console(
        file=io.StringIO(), force_terminal=True, width=20, height=20, color_system="truecolor"
    )
    env, screen = EnvConfig(kwargs={"grid_size": 4}), Screen(console, fps=1000, seconds=0.003)
    Evaluator(
        EvalConfig(episodes=4), EnvFactory(env), "hamiltonian", Compute(), 1, screen
    ).evaluate(Job(0, "x"))
    shown = console.file.getvalue()
    assert "▀" in shown and "step 2," in shown and "step 3," not in shown
    with pytest.raises(ConfigError, match="needs a terminal"):
        Screen(Console(file=io.StringIO(), force_terminal=False))
