import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from agents.distributions import Labels
from agents.kernels.plain import PLAIN
from agents.losses import approximate_kl, clipped_policy_loss, value_loss
from agents.nets.actor_critic import Prediction
from agents.policy import Played, Taken
from agents.ppo.config import PPOConfig
from agents.ppo.fused_objective import fused_objective
from agents.ppo.objective import Goals, Shares, objective
from agents.segments import Segments


def test_the_policy_loss_stops_rewarding_a_ratio_past_the_clip():
    log_ratio = torch.tensor([1.5, 0.5, 1.5, 0.5, 1.1]).log().requires_grad_()
    loss = clipped_policy_loss(log_ratio, torch.tensor([2.0, 2, -2, -2, 1]), clip=0.2)
    assert loss.tolist() == pytest.approx([-2.4, -1, 3, 1.6, -1.1])
    assert torch.autograd.grad(loss.sum(), log_ratio)[0].tolist() == pytest.approx(
        [0, -1, 3, 0, -1.1]
    )


@given(log_ratio=st.floats(-5, 5), advantage=st.floats(-9, 9))
def test_the_policy_loss_is_the_papers_minimum(log_ratio, advantage):
    ratio = math.exp(log_ratio)
    expected = -min(ratio * advantage, min(max(ratio, 0.8), 1.2) * advantage)
    loss = clipped_policy_loss(torch.tensor(log_ratio), torch.tensor(advantage), clip=0.2)
    assert loss.item() == pytest.approx(expected, rel=1e-5, abs=1e-6)


def test_value_clipping_takes_the_larger_error():
    value, target, old = torch.tensor([[1.0, -1, 0.1], [1, 1, 1], [0, 0, 0]])
    assert value_loss(value, target, old, clip=0.2).tolist() == pytest.approx([0.32, 2, 0.405])
    assert value_loss(value, target, old, clip=None).tolist() == pytest.approx([0, 2, 0.405])


def test_the_kl_estimate_is_exact_on_average_and_safe_near_zero():
    old, new = torch.tensor([0.5, 0.5]), torch.tensor([0.25, 0.75])
    assert (old * approximate_kl((new / old).log())).sum() == pytest.approx(0.5 * math.log(4 / 3))
    assert 0 <= approximate_kl(torch.tensor(1e-6)) < 1e-11


@pytest.mark.parametrize("objective", [objective, fused_objective])
def test_the_whole_objective_worked_by_hand(objective):
    # Frame 0 has two actors and frame 1 has one. All now choose at 1/2, with ratios 2, 1 and 1/2.
    counts = torch.tensor([2, 1])
    new = Prediction(
        {"a": Labels(torch.zeros(3, 2), None, Segments(counts, 3), PLAIN)}, torch.tensor([1.0, 0])
    )
    taken = Taken(counts, torch.tensor([0, 1, 0]), torch.tensor([0.25, 0.5, 1]).log())
    old = Played(None, {"a": taken}, torch.zeros(2))
    goals = Goals(advantage=torch.tensor([1.0, -2]), value=torch.tensor([1.0, 2]))
    shares = Shares(*map(torch.tensor, (1 / 2, 1 / 3, [1 / 3], 0.1)))
    loss, figures = objective(PPOConfig(), new, old, goals, shares)
    policy, value, entropy = (-1.2 - 1 + 1.6) / 3, (0.32 + 2) / 2, math.log(2)
    assert figures.tolist() == pytest.approx([policy, value, entropy, 0.5 / 3, 2 / 3])
    assert loss.item() == pytest.approx(policy - 0.1 * entropy + 0.5 * value)


@given(seed=st.integers(0, 999), clips=st.booleans(), padding=st.sampled_from([0, 2]))
def test_the_fused_objective_is_the_plain_one(seed, clips, padding):
    def results(function):
        torch.manual_seed(seed)
        actions, taken = {}, {}
        for name, counts in zip("ab", torch.randint(3, (2, 9)), strict=True):
            rows = int(counts.sum()) + padding
            logits = torch.randn(rows, 3, requires_grad=True)
            actions[name] = Labels(logits, None, Segments(counts, rows), PLAIN)
            choice, log_prob = actions[name].draw(torch.rand(rows, 3))
            taken[name] = Taken(counts, choice, log_prob.detach() + torch.randn(rows) * 0.3)
        new = Prediction(actions, torch.randn(9, requires_grad=True))
        shares = Shares(*torch.rand(2), torch.rand(2), torch.rand(()))
        old, goals = Played(None, taken, torch.randn(9)), Goals(*torch.randn(2, 9))
        loss, figures = function(PPOConfig(clip_vloss=clips), new, old, goals, shares)
        inputs = [new.value, *[x.logits for x in actions.values()]]
        return loss.float(), figures, *torch.autograd.grad(loss * (1 + seed % 2), inputs)

    torch.testing.assert_close(results(fused_objective), results(objective), atol=1e-5, rtol=1e-4)
