"""What every learner does with a network: gradients in chunks, steps, and normalisers."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, Protocol, cast

import numpy as np
import torch
from torch import Tensor, nn

from agents.compute import Compute
from agents.config import OptimConfig
from agents.frames import Frames
from agents.learner import AllReduce, DivergenceError, Metrics, State, nested, part
from agents.nets.network import Network
from agents.optimizer import EPSILON, Optimizer
from envs.errors import require

MEASURED_FRAMES = 2048  # at a time, for the normalisers; more only costs time


class Trainable(Protocol):
    """A `Network`, or a language model."""

    def parts(self) -> list[list[nn.Parameter]]: ...

    def hidden_matrices(self) -> list[nn.Parameter]: ...


class Descent:
    """A *total* is the flat gradient of a batch, followed by one number for each of `figures`."""

    def __init__(
        self,
        config: OptimConfig,
        network: Trainable,
        compute: Compute,
        figures: Sequence[str],
        *,
        epsilon: float = EPSILON,
    ) -> None:
        self.config, self.network, self.compute, self.figures = config, network, compute, figures
        matrices = [x for x in network.hidden_matrices() if x.requires_grad]
        require(
            matrices or config.kind != "muon",
            "muon trains the layers inside the encoder, and there are none: set optim=adamw",
        )
        self.optimizers = [
            Optimizer(config, own, matrices, fused=compute.on_numba, epsilon=epsilon)
            for own in ([x for x in whole if x.requires_grad] for whole in network.parts())
        ]
        self.parameters = [p for optimizer in self.optimizers for p in optimizer.parameters]
        self._sizes = [len(optimizer.weights) for optimizer in self.optimizers]
        self._step = compute.replayed(self._step_on_device)
        self._seen: list[Tensor] = []
        self._norms: list[Tensor] = []

    def describe(self) -> str:
        """For the banner."""
        return f"{sum(self._sizes):,} parameters, {self.config.kind}"

    def rate(self, done: int, ahead: int, total: int, remaining: float) -> float:
        """The learning rate as a share of the configured one, for the next `ahead` frames."""
        warmup = self.config.lr_warmup_steps or 0
        if done < warmup:
            return min((done + ahead) / warmup, 1.0)
        return min(remaining / (1 - warmup / total), 1.0) if self.config.anneal_lr else 1.0

    def chunks(self, loads: np.ndarray) -> list[slice]:
        """How to cut a batch whose frames have these loads."""
        size = self.config.micro_bs or len(loads)
        return [
            slice(start + run.start, start + run.stop)
            for start in range(0, len(loads), size)
            for run in self.compute.chunks(loads[start : start + size])
        ]

    def total(self, loss: Tensor, figures: Tensor) -> Tensor:
        """That of one chunk."""
        grads = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        return torch.cat([*[grad.reshape(-1) for grad in grads], figures])

    def note(self, total: Tensor) -> Tensor:
        """Count a batch's figures towards `report`, and return them."""
        self._seen.append(total[-len(self.figures) :].clone())
        return self._seen[-1]

    def step(self, total: Tensor, rate: float) -> None:
        """Move the weights."""
        self._norms.append(self._step(np.array(rate, np.float32), total))

    def report(self, rate: float, steps: int) -> Metrics:
        """The means since the last report. Refuses any that is not finite."""
        largest = torch.cat([optimizer.weights for optimizer in self.optimizers]).abs().max()
        means = *torch.stack(self._seen).mean(0), torch.stack(self._norms).mean(), largest
        names = *self.figures, "optim/grad_norm", "optim/largest_weight"
        metrics = dict(zip(names, torch.stack(means).tolist(), strict=True))
        count, self._seen, self._norms = len(self._norms), [], []
        if broken := [f"{name} is {x}" for name, x in metrics.items() if not math.isfinite(x)]:
            raise DivergenceError(
                f"training diverged at step {steps:,}: {', '.join(broken)}. "
                "Lower optim.lr, or scale large rewards, as ppo.scale_returns=true does for PPO"
            )
        return metrics | {"optim/lr": rate * self.config.lr, "optim/steps": count}

    def learn_scales(
        self,
        pieces: list[Any],
        frames_of: Callable[[Any], Frames[Tensor]],
        all_reduce: AllReduce,
    ) -> None:
        """Update the normalisers with the frames of each piece."""
        compute, network = self.compute, cast(Network, self.network)
        measured = compute.total(lambda piece: network.measure(frames_of(piece), compute), pieces)
        network.absorb(all_reduce(measured))

    def state(self) -> State:
        """That of the optimisers."""
        states = [nested(f"optimizer{i}", x.state()) for i, x in enumerate(self.optimizers)]
        return {name: x for state in states for name, x in state.items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """The inverse of `state`."""
        for number, optimizer in enumerate(self.optimizers):
            optimizer.restore(part(f"optimizer{number}", state))

    def _step_on_device(self, rate: Tensor, total: Tensor) -> Tensor:
        """Returns the norm of the whole gradient."""
        grads = total.split_with_sizes([*self._sizes, len(self.figures)])
        norms = [o.step(grad, rate) for o, grad in zip(self.optimizers, grads, strict=False)]
        return reduce(torch.hypot, norms)
