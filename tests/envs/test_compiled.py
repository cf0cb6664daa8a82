import numpy as np
import pytest

from envs.compiled import CompiledEnv
from envs.errors import EnvError
from envs.spaces import Categorical, Spaces

SPACES = Spaces(global_features=["age"], actions={"end": Categorical(list("nbtc"), is_global=True)})


class Obedient(CompiledEnv):
    """Neither ends, does both, terminates or is cut short, as it is told."""

    def begin(self, envs):
        self.games["mark"][envs] = 7

    def advance(self, envs, actions):
        end = actions["end"]
        self.games["reward"][envs[end > 0]] = end[end > 0]
        self.games["terminated"][envs[(end == 1) | (end == 2)]] = True
        self.games["truncated"][envs[end % 2 == 1]] = True

    def room(self, envs):
        return 0

    def describe(self, envs, sheet):
        sheet.global_features[:, 0] = self.games["steps"][envs]


def test_a_step_clears_the_last_one_and_termination_beats_truncation():
    env = Obedient(4, SPACES, fields={"mark": np.int8}, max_steps=2)
    env.reset(np.arange(4, dtype=np.uint64))
    step = env.step({"end": np.arange(4)})
    assert step.reward.tolist() == [0, 1, 2, 3]
    assert step.terminated.tolist() == [False, True, True, False]
    assert step.truncated.tolist() == [False, False, False, True]
    step = env.step({"end": np.zeros(4, np.int64)})
    assert not step.reward.any()
    assert not step.terminated.any()
    assert step.truncated.tolist() == [True, False, False, False]
    assert step.obs.global_features.ravel().tolist() == [0, 1, 1, 1]
    assert env.games["mark"].tolist() == [7] * 4  # it lies in the padding of the common fields


def test_a_common_field_cannot_be_declared_again():
    with pytest.raises(EnvError, match="every game has the field 'reward'"):
        Obedient(1, SPACES, fields={"reward": np.float32})
