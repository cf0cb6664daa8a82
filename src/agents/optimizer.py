"""AdamW and Muon on one flat buffer.

Torch's optimisers loop over parameters, which costs more than the arithmetic at these sizes, and
its Muon works in bfloat16, which most CPUs emulate. Tests hold both against torch's.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor, nn

from agents.config import OptimConfig
from agents.learner import State
from envs.batch import Floats, Ints
from envs.jit import unchecked_jit

EPSILON = 1e-5
_BETAS, _MUON_MOMENTUM = (0.9, 0.999), 0.95


class Optimizer:
    """Clips a gradient and takes a step. It never waits for the device."""

    def __init__(
        self,
        config: OptimConfig,
        parameters: Sequence[nn.Parameter],
        matrices: Collection[Tensor],
        *,
        fused: bool = False,
        epsilon: float = EPSILON,
    ) -> None:
        """Moves `parameters` into one buffer. Muon, if chosen, trains those among `matrices`."""
        self.config, self._fused, self._epsilon = config, fused, epsilon
        chosen = {id(matrix) for matrix in matrices} if config.kind == "muon" else set()
        muon = sorted((p for p in parameters if id(p) in chosen), key=lambda p: p.shape)
        # Odd sizes go last, so that the others stay aligned for vector loads.
        adam = sorted((p for p in parameters if id(p) not in chosen), key=lambda p: p.numel() % 16)
        self.parameters = muon + adam  # the order of a flat gradient
        self.weights = torch.cat([p.detach().flatten() for p in self.parameters])
        sizes = [p.numel() for p in self.parameters]
        for parameter, view in zip(self.parameters, self.weights.split(sizes), strict=True):
            parameter.data = view.view_as(parameter)
        self._stacks = [(len(list(same)), *shape) for shape, same in groupby(p.shape for p in muon)]
        self._split = sum(p.numel() for p in muon)
        self.momentum = torch.zeros_like(self.weights)
        self.squares = torch.zeros_like(self.weights[self._split :])
        self.count = self.weights.new_zeros((), dtype=torch.int64)

    def step(self, gradient: Tensor, rate: Tensor) -> Tensor:
        """Step at `rate` times the configured learning rates. Returns the norm before clipping."""
        norm = torch.linalg.vector_norm(gradient)
        limit, split = self.config.max_grad_norm, self._split
        factor = (
            min(limit / (norm.item() + 1e-6), 1.0)
            if self._fused
            else (limit / (norm + 1e-6)).clamp(max=1)
        )
        if self._fused:
            state = self.weights.numpy(), self.momentum.numpy(), self.squares.numpy()
            lr, decay = rate.item() * self.config.lr, self.config.weight_decay
            count = self.count.numpy()
            _adamw(gradient.numpy(), *state, count, float(factor), lr, decay, self._epsilon)
        else:
            self._adamw(gradient[split:] * factor, rate * self.config.lr)
        if split:
            self._muon(gradient[:split] * factor, rate * self.config.muon_lr)
        return norm  # type: ignore[no-any-return]

    def state(self) -> State:
        """All but the weights."""
        return {name: x.to("cpu", copy=True) for name, x in self._state().items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """The inverse of `state`."""
        for name, tensor in self._state().items():
            tensor.copy_(state[name])

    def _state(self) -> State:
        return {"momentum": self.momentum, "squares": self.squares, "count": self.count}

    def _adamw(self, gradient: Tensor, lr: Tensor) -> None:
        """Loshchilov and Hutter 2019."""
        self.count += 1
        momentum = self.momentum[self._split :].lerp_(gradient, 1 - _BETAS[0])
        self.squares.lerp_(gradient.square(), 1 - _BETAS[1])
        spread = (self.squares / (1 - _BETAS[1] ** self.count)).sqrt_().add_(self._epsilon)
        direction = momentum / spread.mul_(1 - _BETAS[0] ** self.count)
        self._descend(self.weights[self._split :], direction, lr)

    def _muon(self, gradient: Tensor, lr: Tensor) -> None:
        """Jordan et al. 2024: Nesterov momentum, with each matrix's update made orthogonal."""
        momentum = self.momentum[: self._split].lerp_(gradient, 1 - _MUON_MOMENTUM)
        updates = gradient.lerp(momentum, _MUON_MOMENTUM).split(
            [n * r * c for n, r, c in self._stacks]
        )
        directions = [
            orthogonalise(update.view(n, rows, columns)).flatten() * max(1, rows / columns) ** 0.5
            for update, (n, rows, columns) in zip(updates, self._stacks, strict=True)
        ]
        self._descend(self.weights[: self._split], torch.cat(directions), lr)

    def _descend(self, weights: Tensor, direction: Tensor, lr: Tensor) -> None:
        if self.config.weight_decay:
            direction.add_(weights, alpha=self.config.weight_decay)
        weights.addcmul_(direction, lr, value=-1)


@unchecked_jit
def _adamw(
    gradient: Floats, weights: Floats, momentum: Floats, squares: Floats, count: Ints,
    factor: float, lr: float, decay: float, epsilon: float,
) -> None:  # fmt: skip
    """The fused twin of `Optimizer._adamw`, for the last `len(squares)` weights."""
    count[()] += 1
    start, f32 = len(weights) - len(squares), np.float32
    gradient, weights, momentum = gradient[start:], weights[start:], momentum[start:]
    first, second = f32(1 - _BETAS[0] ** count[()]), f32(1 - _BETAS[1] ** count[()])
    for i in range(len(squares)):
        g = gradient[i] * f32(factor)
        momentum[i] += (g - momentum[i]) * f32(1 - _BETAS[0])
        squares[i] += (g * g - squares[i]) * f32(1 - _BETAS[1])
        direction = momentum[i] / ((np.sqrt(squares[i] / second) + f32(epsilon)) * first)
        weights[i] -= f32(lr) * (direction + f32(decay) * weights[i])


def orthogonalise(matrices: Tensor) -> Tensor:
    """[n, R, C] with singular values pushed towards 1 by five Newton-Schulz steps."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = torch.bmm(x, x.mT)
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
        )
    return x.mT if tall else x
