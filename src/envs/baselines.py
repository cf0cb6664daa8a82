"""Policies that need no training."""

import numpy as np

from envs.batch import Actions, Batch, Choice, Ints
from envs.spaces import Action, Continuous, Spaces
from envs.streams import Keys, fold, to_unit


def random_actions(spaces: Spaces, batch: Batch, keys: Keys) -> Actions:
    """An allowed choice for each actor, all equally likely, decided by the key of its frame."""
    return {
        name: _draw(space, batch.choices[name], fold(keys, np.uint64(stream)))
        for stream, (name, space) in enumerate(spaces.actions.items())
    }


def _draw(space: Action, choice: Choice, keys: Keys) -> np.ndarray:
    actors, allowed, targets = choice
    keys = fold(keys.repeat(actors.counts), _ranks(actors.counts).astype(np.uint64))
    if isinstance(space, Continuous):
        numbers = to_unit(fold(keys[:, None], np.arange(len(space.low), dtype=np.uint64)))
        return space.fit((2 * numbers - 1).astype(np.float32))
    if targets is None:
        options = np.full(len(keys), len(getattr(space, "labels", ())))
    else:
        options = targets.counts.repeat(actors.counts)
    owner = np.arange(len(keys)).repeat(options)
    usable = np.arange(len(owner)) if allowed is None else np.flatnonzero(allowed)
    counts = np.bincount(owner[usable], minlength=len(keys))
    picks = counts.cumsum() - counts + (to_unit(keys) * counts).astype(np.int64)
    chosen: Ints = _ranks(options)[usable[picks]]
    return chosen


def _ranks(counts: Ints) -> Ints:
    """0, 1, 2 and so on within each run."""
    ranks: Ints = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    return ranks
