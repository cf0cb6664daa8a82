"""Q-values on flat arrays, in which frame b has `counts[b]` options."""

import numpy as np

from envs.batch import Bools, Floats, Ints
from envs.jit import array_jit
from envs.streams import Keys, fold, to_unit


@array_jit
def best(scores: Floats, counts: Ints, allowed: Bools | None) -> Ints:
    """[B] each frame's allowed option of the highest score, the first of equals."""
    choice, start = np.full(len(counts), -1), 0
    for frame, count in enumerate(counts):
        for option in range(count):
            is_higher = choice[frame] < 0 or scores[start + option] > scores[start + choice[frame]]
            if is_higher and (allowed is None or allowed[start + option]):
                choice[frame] = option
        start += count
    return choice


@array_jit
def epsilon_greedy(
    scores: Floats, counts: Ints, allowed: Bools | None, keys: Keys, epsilon: float
) -> Ints:
    """[B] the `best` option, or with probability `epsilon` any allowed one."""
    scores, start = scores.copy(), 0
    for frame, count in enumerate(counts):
        if to_unit(keys[frame]) < epsilon:
            for option in range(count):
                scores[start + option] = to_unit(fold(keys[frame], np.uint64(option)))
        start += count
    return best(scores, counts, allowed)


@array_jit
def q_of(
    choice: Ints, scores: Floats, value: Floats | None, counts: Ints, allowed: Bools | None
) -> Floats:
    """[B] the Q-value of each choice: its score, or with `value` the dueling form.

    That is the value plus the score less the mean of those allowed (Wang et al. 2016, eq. 9).
    """
    q, start = np.empty(len(counts), np.float32), 0
    for frame, count in enumerate(counts):
        q[frame] = scores[start + choice[frame]]
        if value is not None:
            total, among = 0.0, 0
            for option in range(start, start + count):
                if allowed is None or allowed[option]:
                    total, among = total + scores[option], among + 1
            q[frame] += value[frame] - total / among
        start += count
    return q


@array_jit
def q_backward(
    grad: Floats, choice: Ints, dueling: bool, counts: Ints, allowed: Bools | None
) -> tuple[Floats, Floats]:
    """The gradients of the scores and the value, from that of `q_of`."""
    d_scores, start = np.zeros(counts.sum(), np.float32), 0
    for frame, count in enumerate(counts):
        if dueling:
            among = count if allowed is None else allowed[start : start + count].sum()
            for option in range(start, start + count):
                if allowed is None or allowed[option]:
                    d_scores[option] = -grad[frame] / among
        d_scores[start + choice[frame]] += grad[frame]
        start += count
    return d_scores, grad * np.float32(dueling)


@array_jit
def huber(error: Floats, delta: float) -> tuple[Floats, Floats]:
    """[B] each: the loss, half the squared error up to `delta` and linear beyond, and its slope."""
    slope = np.clip(error, np.float32(-delta), np.float32(delta))
    return slope * (error - slope * np.float32(0.5)), slope
