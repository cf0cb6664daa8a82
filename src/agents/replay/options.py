"""The options of frames that each ask for one decision, laid out one frame after another."""

from typing import NamedTuple

from envs.batch import Bools, Choice, Ints, filled
from envs.errors import EnvError
from envs.jit import jit
from envs.spaces import Action, Categorical
from envs.validation import Where, by_number


class Options(NamedTuple):
    """Labels, or target entities."""

    counts: Ints  # [B]
    allowed: Bools | None  # [sum(counts)]


def options_of(space: Action, size: int, targets: Ints | None, allowed: Bools | None) -> Options:
    """`targets` are the counts of a select-entity action's."""
    if isinstance(space, Categorical):
        targets = filled(size, len(space.labels))
    assert targets is not None
    return Options(targets, None if allowed is None else allowed.ravel())


def check_one_actor(choice: Choice, where: Where = by_number) -> None:
    """Refuse frames with several actors or none."""
    if (odd := _first_not_one(choice.actors.counts)) >= 0:
        count = choice.actors.counts[odd]
        raise EnvError(
            f"{where(odd)} has {count} actors, and DQN and MuZero need one: use algo=ppo"
        )


@jit
def _first_not_one(counts: Ints) -> int:
    for frame, count in enumerate(counts):
        if count != 1:
            return frame
    return -1
