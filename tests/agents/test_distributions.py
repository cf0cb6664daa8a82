import math

import numpy as np
import pytest
import torch

from agents.distributions import Gaussian, Labels, Targets
from agents.kernels.fused import kernels_for
from agents.segments import Segments
from envs.spaces import Continuous


@pytest.fixture(params=["labels", "fused labels", "targets"])
def make(request):
    """Builds either distribution from [n, options] logits, and says how to shape its noise."""

    def build(logits, allowed):
        n, options = logits.shape
        actors = Segments(torch.tensor([n]), n)
        if request.param != "targets":
            kernels = kernels_for("cpu", fused=request.param != "labels")
            return Labels(logits, allowed, actors, kernels), (n, options)
        by_actor = Segments(torch.full((n,), options), n * options)
        return Targets(logits.flatten(), allowed.flatten(), by_actor, actors), (n * options,)

    return build


def test_two_allowed_among_992(make):
    logits, allowed = (
        torch.zeros(50, 992, requires_grad=True),
        torch.zeros(50, 992, dtype=torch.bool),
    )
    allowed[:, [5, 700]] = True
    distribution, shape = make(logits, allowed)
    # The noise is as unkind as it can be: least for the allowed options, most for the others.
    drawn, _ = distribution.draw(torch.where(allowed, 2.0**-24, 1 - 2.0**-24).view(shape))
    assert set(drawn.tolist()) <= {5, 700}
    assert distribution.score(drawn)[1].tolist() == pytest.approx([math.log(2)] * 50)
    (grad,) = torch.autograd.grad(sum(distribution.score(drawn)).sum(), logits)
    assert grad.isfinite().all() and not grad[~allowed].any()


def test_draws_have_the_stated_odds(make):
    logits = torch.tensor([1.0, 2, 50, 5]).log().expand(20_000, 4)
    distribution, shape = make(logits, torch.tensor([True, True, False, True]).expand(20_000, 4))
    drawn, log_prob = distribution.draw(
        torch.rand(shape, generator=torch.Generator().manual_seed(0))
    )
    assert np.bincount(drawn) / 20_000 == pytest.approx([1 / 8, 2 / 8, 0, 5 / 8], abs=0.01)
    assert log_prob.exp() * 8 == pytest.approx(np.take([1, 2, 0, 5], drawn), abs=1e-5)
    assert distribution.draw(None)[0].unique().tolist() == [3]


def test_extreme_logits_stay_finite(make):
    distribution, _ = make(torch.tensor([[0, -103.5, 9e3]]), torch.tensor([[True, True, False]]))
    log_prob, entropy = distribution.score(torch.tensor([1]))
    assert log_prob == -103.5 and 0 <= entropy < 1e-6


def test_a_gaussian_is_torchs_normal():
    mean, log_std = torch.tensor([1.0, -2]).expand(20_000, 2), torch.tensor([0.5, 3]).log()
    ours, theirs = Gaussian(mean, log_std, None), torch.distributions.Normal(mean, log_std.exp())
    drawn, log_prob = ours.draw(torch.rand(mean.shape, generator=torch.Generator().manual_seed(0)))
    assert [*drawn.mean(0), *drawn.std(0)] == pytest.approx([1, -2, 0.5, 3], abs=0.05)
    expected = theirs.log_prob(drawn).sum(1), theirs.entropy().sum(1)
    torch.testing.assert_close((log_prob, *ours.score(drawn)), (expected[0], *expected))
    assert torch.equal(ours.draw(None)[0], mean)
    assert ours.draw(torch.zeros(mean.shape))[1].isfinite().all()


def test_draws_are_stretched_only_between_real_bounds():
    space = Continuous([2, -math.inf, 5, -3e38], [6, math.inf, math.inf, 3e38])
    fitted = space.fit(np.float32([[-3] * 4, [0.5] * 4, [3] * 4]))
    assert fitted.tolist() == [[2, -3, 5, -3], [5, 0.5, 5.5, 0.5], [6, 3, 8, 3]]
