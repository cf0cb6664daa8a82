import numpy as np
import pytest
import torch

from agents.compute import Compute
from agents.config import SelfPlayConfig
from agents.league import LEARNER, League
from agents.team import Team
from envs.snake.multi import MultiSnake
from support.builders import make_ppo, scrambled, weights


def duel(**settings):
    env = MultiSnake(400, num_snakes=2, num_players=2)
    learner = make_ppo(env, net={"n_layer": 1}, steps=1, optim={"lr": 0.0})
    learner.collector.league = League(SelfPlayConfig(**settings), env, learner.policy, 0)
    return env, learner, learner.collector.league


def test_seats_change_only_between_episodes_and_past_policies_teach_nothing():
    env, learner, league = duel(past_share=0.5, interval=3, pool=2)
    for update in range(60):
        before, rollout = league.seated.copy(), learner.collector.collect()
        is_new = env.games["steps"] == 0
        assert (league.seated == before)[~is_new].all()
        assert rollout.lessons.tolist() == np.flatnonzero(before == LEARNER).tolist()
        assert len(rollout.episodes.get("return", ())) == (is_new & (before == LEARNER)).sum()
        assert set(league.seated[is_new]) <= {LEARNER, update // 3 * 3, update // 3 * 3 - 3}
        assert set(league._past) <= {*before, update // 3 * 3, update // 3 * 3 - 3}
    past = (league.seated != LEARNER).reshape(-1, 2)
    assert not past.all(1).any()
    assert past.mean(0) == pytest.approx([0.25, 0.25], abs=0.1)


def test_a_past_policy_acts_as_it_did_then():
    env, learner, league = duel(past_share=1.0, interval=100)
    bias = learner.network.heads[0].logits.bias
    with torch.no_grad():
        bias[0] = 50  # always up
        learner.collector.collect()
        bias[:2] = torch.tensor([0, 50])  # always down
    for _ in range(15):
        learner.collector.collect()
    seated, before = league.seated.copy(), env.observe().entities
    learner.collector.collect()
    after, going_on = env.observe().entities, env.games["steps"] > 0
    rises = [x.features[x.counts.cumsum() - x.counts, 1] for x in (before, after)]
    assert (rises[1] - rises[0] == np.where(seated == LEARNER, -1, 1))[going_on].all()
    assert (seated != LEARNER).sum() == 200


def test_threads_that_share_past_policies_change_no_bit():
    def result(threads):
        env, compute = MultiSnake(512, num_snakes=2, num_players=2), Compute(team=Team(threads))
        learner = make_ppo(env, net={"n_layer": 1}, steps=20, groups=4, compute=compute)
        learner.collector.league = League(SelfPlayConfig(past_share=1.0), env, learner.policy, 0)
        scrambled(learner.network)
        learner.step(1.0)
        return weights(learner)

    assert torch.equal(result(4), result(1))
