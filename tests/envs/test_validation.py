import numpy as np
import pytest

from envs.errors import EnvError
from envs.validation import check_alike, check_features, check_structure
from envs.vector import Step
from support.worlds import RICH, random_batch


def where(frame):
    return f"env {10 + frame}"


def with_entities(batch, **fields):
    return batch._replace(entities=batch.entities._replace(**fields))


def with_choice(batch, name, **fields):
    return batch._replace(choices={**batch.choices, name: batch.choices[name]._replace(**fields)})


def with_movers(batch, change):
    actors = batch.choices["move"].actors
    return with_choice(batch, "move", actors=actors._replace(positions=change(actors.positions)))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda b: with_entities(b, features=b.entities.features[:, :4]),
            r"features must be float32\[\d+, 5",
        ),
        (lambda b: with_entities(b, features=b.entities.features.astype(float)), "not float64"),
        (lambda b: with_entities(b, kinds=b.entities.kinds + 1), "kinds must be positions in"),
        (lambda b: with_entities(b, visible=b.entities.visible[1:]), "visibility must be"),
        (lambda b: b._replace(choices={"move": b.choices["move"]}), "not for .'move', 'aim'"),
        (lambda b: with_choice(b, "aim", targets=None), "'aim' has no targets"),
        (
            lambda b: with_movers(b, lambda positions: positions + 7),
            "actors of 'move' must be distinct",
        ),
        (lambda b: with_movers(b, np.zeros_like), "actors of 'move' must be distinct"),
        (
            lambda b: with_choice(b, "move", allowed=b.choices["move"].allowed & False),
            r"env 1\d .* of 'move'",
        ),
        (
            lambda b: with_choice(b, "aim", allowed=b.choices["aim"].allowed & False),
            r"env 1\d .* of 'aim'",
        ),
    ],
)
def test_each_fault_is_named(damage, message):
    batch = random_batch(0, 8)
    check_structure(RICH, batch, 8, where)
    with pytest.raises(EnvError, match=message):
        check_structure(RICH, damage(batch), 8, where)


def test_a_non_finite_feature_names_its_env_and_entity():
    batch = random_batch(0, 8)
    row = batch.entities.counts[:3].sum()
    batch.entities.kinds[row], batch.entities.features[row, 1] = 1, np.nan
    with pytest.raises(EnvError, match="env 13 shows nan as the feature 'y' of Mine 0"):
        check_features(RICH, batch, where)
    batch.global_features[2] = -np.inf
    with pytest.raises(EnvError, match="env 12 shows -inf as the global feature 'clock'"):
        check_features(RICH, batch, where)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: with_entities(x, visible=None), "`visible` always or never"),
        (lambda x: with_choice(x, "move", allowed=None), "'move' always or never"),
        (lambda x: x._replace(images={"map": np.zeros((3, 2, 2, 1), np.uint8)}), "'map' changed"),
    ],
)
def test_frames_must_be_laid_out_as_the_first_were(change, message):
    batch = random_batch(0, 3)
    batch = batch._replace(images={"map": np.zeros((3, 2, 2, 1), np.float32)})
    others = *[np.zeros(3)] * 4, None, {}
    check_alike(batch, Step(batch, *others))
    for first, later in ((batch, change(batch)), (change(batch), batch)):
        with pytest.raises(EnvError, match=message):
            check_alike(first, Step(later, *others))
