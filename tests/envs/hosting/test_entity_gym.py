import numpy as np
import pytest

from envs.errors import ConfigError
from envs.hosting.entity_gym import library
from support.hosts import hosted, play

try:
    theirs = library()
except ConfigError:
    pytest.skip("entity-gym is not installed", allow_module_level=True)

from entity_gym.examples import ENV_REGISTRY


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [*[(name, {}) for name in ENV_REGISTRY], ("MineSweeper", {"orbital_cannon": True})],
)
def test_its_examples_run_unchanged_and_repeat(name, kwargs):
    config = {"kind": "entity_gym", "kwargs": kwargs}
    first, again = (play(hosted(ENV_REGISTRY[name], 3, **config), 40) for _ in range(2))
    np.testing.assert_equal(first, again)


def test_ids_masks_and_visibility_reach_the_right_entities():
    class Shop(theirs.Environment):
        def obs_space(self):
            return theirs.ObsSpace(entities={name: theirs.Entity(["x"]) for name in "ABC"})

        def action_space(self):
            return {
                "buy": theirs.SelectEntityActionSpace(),
                "idle": theirs.CategoricalActionSpace(["a"]),
                "pay": theirs.GlobalCategoricalActionSpace(["cash", "card"]),
            }

        def reset(self):
            return theirs.Observation(
                entities={"C": ([[3], [4]], ["c", "d"]), "A": [[1]], "B": ([[2]], ["b"])},
                visible={"C": [True, False]},
                actions={
                    "buy": theirs.SelectEntityActionMask(
                        actor_types=["B"], actee_ids=["d", "c"], mask=np.array([[False, True]])
                    ),
                    "pay": theirs.GlobalCategoricalActionMask(np.array([False, True])),
                },
                done=False,
                reward=0.0,
            )

        def act(self, actions):
            seen.append(actions)
            return self.reset()

    seen, env = [], hosted(Shop)
    batch = play(env, 5)[0].obs
    assert batch.entities.features[batch.choices["buy"].actors.positions] == 2
    assert batch.entities.visible.tolist() == [True, True, True, False]
    for actions in seen:
        assert actions["buy"] == theirs.SelectEntityAction(["b"], ["c"])
        assert actions["pay"] == theirs.GlobalCategoricalAction(1, "card")
        assert actions["idle"].actors == []
