"""A copy of a network that trails it, and so gives steady goals."""

from copy import deepcopy
from typing import Any

from agents.descent import Descent
from agents.nets.network import Network
from agents.nets.normaliser import Normaliser
from agents.replay.config import BootstrapConfig


class Target[Net: Network]:
    """It shares the network's normalisers, buffers and frozen weights."""

    def __init__(self, config: BootstrapConfig, network: Net, descent: Descent) -> None:
        self._config, (self._optimizer,) = config, descent.optimizers
        self.weights, self.version = self._optimizer.weights.clone(), 0  # how often they have moved
        copies: dict[int, Any] = {id(x): x for x in network.modules() if isinstance(x, Normaliser)}
        copies |= {id(x): x for x in network.buffers()}
        copies |= {id(x): x for x in network.parameters() if not x.requires_grad}
        self.network = deepcopy(network, copies).requires_grad_(False)
        parameters = self._optimizer.parameters
        for own, view in zip(
            parameters, self.weights.split([x.numel() for x in parameters]), strict=True
        ):
            copies[id(own)].data = view.view_as(own)

    def follow(self, updates: int) -> None:
        """Call this before each update, with the number so far. At first it copies."""
        if updates % self._config.target_interval == 0:
            self.weights.lerp_(self._optimizer.weights, self._config.tau if updates else 1.0)
            self.version += 1
