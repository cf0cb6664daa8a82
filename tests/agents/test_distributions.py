import math

import numpy as np
import pytest
import torch

from agents.distributions import Labels, Targets
from agents.segments import Segments


@pytest.fixture(params=["labels", "targets"])
def make(request):
    """Builds either distribution from [n, options] logits, and says how to shape its noise."""

    def build(logits, allowed):
        n, options = logits.shape
        actors = Segments(torch.tensor([n]), n)
        if request.param == "labels":
            return Labels(logits, allowed, actors), (n, options)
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
    drawn = distribution.choose(torch.where(allowed, 2.0**-24, 1 - 2.0**-24).view(shape))
    assert set(drawn.tolist()) <= {5, 700}
    assert distribution.entropy().tolist() == pytest.approx([math.log(2)] * 50)
    (grad,) = torch.autograd.grad(
        (distribution.entropy() + distribution.log_prob(drawn)).sum(), logits
    )
    assert grad.isfinite().all() and not grad[~allowed].any()


def test_draws_have_the_stated_odds(make):
    logits = torch.tensor([1.0, 2, 50, 5]).log().expand(20_000, 4)
    distribution, shape = make(logits, torch.tensor([True, True, False, True]).expand(20_000, 4))
    drawn = distribution.choose(torch.rand(shape, generator=torch.Generator().manual_seed(0)))
    assert np.bincount(drawn) / 20_000 == pytest.approx([1 / 8, 2 / 8, 0, 5 / 8], abs=0.01)
    assert distribution.log_prob(drawn).exp() * 8 == pytest.approx(
        np.take([1, 2, 0, 5], drawn), abs=1e-5
    )
    assert distribution.choose(None).unique().tolist() == [3]


def test_extreme_logits_stay_finite(make):
    distribution, _ = make(torch.tensor([[0, -103.5, 9e3]]), torch.tensor([[True, True, False]]))
    assert 0 <= distribution.entropy() < 1e-6
    assert distribution.log_prob(torch.tensor([1])) == -103.5
