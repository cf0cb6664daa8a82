"""What the model should say along the K steps that follow some frames of a replay."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from agents.muzero.config import MuZeroConfig
from agents.replay.buffer import UNKNOWN, Replay
from envs.batch import Bools, Floats, Ints
from envs.streams import fold, keys_for


class Lessons(NamedTuple):
    """[K + 1, B] each. After a termination, moves are random and earn nothing for ever."""

    slots: Ints  # negative where there is no such frame
    action: Ints
    reward: Floats  # of that action
    value: Floats
    policy: Floats  # [K + 1, B, actions], all 0 where none is known
    known: Bools  # whether the reward and the value are: not from a truncation on


def lessons(
    config: MuZeroConfig,
    replay: Replay,
    slots: Ints,
    value_of: Callable[[Ints], Floats],
    update: int,
) -> Lessons:
    """`value_of` estimates the frames in some slots, where the n-step returns end."""
    path = replay.path(slots, config.unroll_steps + 1)
    path, known = path[:-1], path[1:] != UNKNOWN
    real = known & (path >= 0)
    policy = replay.notes["policy"].take(path, 0, mode="clip") * real[:, :, None]
    keys = fold(keys_for(update, "absorbed", len(path))[:, None], slots.astype(np.uint64))
    noise = keys % np.uint64(policy.shape[2])
    action = np.where(real, replay.moves.choice.take(path, mode="clip"), noise.astype(np.int64))
    gain, discount, ahead = replay.window(path[real], config.n_step, config.gamma)
    value = np.zeros(path.shape, np.float32)
    distinct, places = np.unique(ahead, return_inverse=True)
    value[real] = gain + discount * value_of(distinct)[places]
    return Lessons(
        path, action, replay.moves.reward.take(path, mode="clip") * real, value, policy, known
    )
