import numpy as np
import pytest

from envs.baselines import random_actions
from envs.streams import keys_for
from support.worlds import RICH, batch_of, random_frame


@pytest.mark.parametrize("name", ["move", "aim"])
def test_random_actions_are_even_among_the_allowed(name):
    rng = np.random.default_rng(0)
    frame = next(x for _ in range(999) if len((x := random_frame(rng))["aim"][1]) >= 6)
    actors, allowed, _ = frame[name]
    allowed = allowed.reshape(len(actors), -1)
    chosen = random_actions(RICH, batch_of([frame] * 4000), keys_for(0, "act", 4000))[name]
    shares = (chosen.reshape(4000, -1, 1) == np.arange(allowed.shape[1])).mean(0)
    np.testing.assert_allclose(shares, allowed / allowed.sum(1, keepdims=True), atol=0.03)
    assert not shares[~allowed].any()
