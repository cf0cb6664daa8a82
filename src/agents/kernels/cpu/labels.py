"""Draws from, and scores, masked distributions over a few labels. Torch is slow on short rows."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from agents.kernels.fused import Inputs
from agents.kernels.interface import MASKED
from envs.batch import Bools, Floats, Ints
from envs.jit import array_jit, unchecked_jit


def draw(logits: Tensor, allowed: Tensor | None, noise: Tensor | None) -> list[Tensor]:
    """A label for each row, and its log-probability."""
    return list(map(torch.from_numpy, draw_rows(*_arrays(logits.detach(), allowed, noise))))


def forward(inputs: Sequence[Tensor], allowed: Tensor | None, choice: Tensor) -> list[Tensor]:
    """The log-probability of each choice, each row's entropy, and what `backward` needs."""
    return list(map(torch.from_numpy, score_rows(*_arrays(inputs[0].detach(), allowed, choice))))


def backward(
    d_log_prob: Tensor, d_entropy: Tensor, saved: Sequence[Tensor], _: Inputs,
    _allowed: Tensor | None, choice: Tensor,
) -> Inputs:  # fmt: skip
    """The gradient of the logits."""
    arrays = _arrays(d_log_prob, d_entropy, saved[1].detach(), *saved[2:], choice)
    return (torch.from_numpy(score_rows_backward(*arrays)),)


def _arrays(*tensors: Tensor | None) -> list[np.ndarray]:
    return [x if x is None else x.numpy() for x in tensors]  # type: ignore[misc]


@unchecked_jit
def _normalise(logits: Floats, allowed: Bools | None, log_probs: Floats, probs: Floats) -> None:
    """Softmax by row, with a log-probability of about `MASKED` for what is not allowed."""
    for i in range(len(logits)):
        top, total = np.float32(MASKED), np.float32(0)
        for j in range(logits.shape[1]):
            log_probs[i, j] = logits[i, j] if allowed is None or allowed[i, j] else MASKED
            top = max(top, log_probs[i, j])
        for j in range(logits.shape[1]):
            probs[i, j] = np.exp(log_probs[i, j] - top)
            total += probs[i, j]
        shift = np.log(total)
        for j in range(logits.shape[1]):
            log_probs[i, j] = log_probs[i, j] - top - shift
            probs[i, j] /= total


@array_jit
def draw_rows(logits: Floats, allowed: Bools | None, noise: Floats | None) -> tuple[Ints, Floats]:
    """`draw` on arrays."""
    log_probs, probs = np.empty_like(logits), np.empty_like(logits)
    _normalise(logits, allowed, log_probs, probs)
    choice, log_prob = np.zeros(len(logits), np.int64), np.empty(len(logits), np.float32)
    for i in range(len(logits)):
        best = -np.inf
        for j in range(logits.shape[1]):
            score = log_probs[i, j] if noise is None else probs[i, j] / -np.log(noise[i, j])
            if score > best:
                choice[i], best = j, score
        log_prob[i] = log_probs[i, choice[i]]
    return choice, log_prob


@array_jit
def score_rows(
    logits: Floats, allowed: Bools | None, choice: Ints
) -> tuple[Floats, Floats, Floats, Floats]:
    """`forward` on arrays."""
    log_probs, probs = np.empty_like(logits), np.empty_like(logits)
    _normalise(logits, allowed, log_probs, probs)
    log_prob, entropy = np.empty(len(logits), np.float32), np.zeros(len(logits), np.float32)
    for i in range(len(logits)):
        log_prob[i] = log_probs[i, choice[i]]
        for j in range(logits.shape[1]):
            entropy[i] -= probs[i, j] * log_probs[i, j]
    return log_prob, entropy, log_probs, probs


@array_jit
def score_rows_backward(
    d_log_prob: Floats,
    d_entropy: Floats,
    entropy: Floats,
    log_probs: Floats,
    probs: Floats,
    choice: Ints,
) -> Floats:
    """`backward` on arrays."""
    grad = np.empty_like(probs)
    for i in range(len(grad)):
        for j in range(grad.shape[1]):
            grad[i, j] = -probs[i, j] * (
                d_log_prob[i] + d_entropy[i] * (log_probs[i, j] + entropy[i])
            )
        grad[i, choice[i]] += d_log_prob[i]
    return grad
