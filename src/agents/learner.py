"""The contracts between algorithms and the loop that runs them."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

from torch import Tensor

from envs.batch import Actions, Batch
from envs.errors import UserError
from envs.spaces import Spaces
from envs.streams import Keys

Metrics = dict[str, float]
State = dict[str, Tensor]
AllReduce = Callable[[Tensor], Tensor]  # the sum of a tensor over all ranks


def alone(tensor: Tensor) -> Tensor:
    """The `AllReduce` of a single rank."""
    return tensor


class DivergenceError(UserError, ArithmeticError):
    """A loss or gradient is no longer finite."""


class Policy(Protocol):
    """Whatever acts: a network, a search or a script."""

    @property
    def spaces(self) -> Spaces:
        """What it was built to see and do."""

    def act(self, batch: Batch, /, keys: Keys | None = None) -> Actions:
        """Draw with one key per frame, or without keys take the likeliest action."""


class LearnedPolicy(Protocol):
    """A `Policy`, or a language model, that can be put in a checkpoint."""

    def act(self, observation: Any, /) -> Any:
        """Its likeliest action."""

    def save(self, folder: Path) -> None:
        """Write all that is needed to load it, as plain data."""

    def load_weights(self, folder: Path) -> None:
        """Take on what a policy of the same shape had learned when it was saved."""


class Learner(Protocol):
    """One algorithm at work. The loop owns budgets, evaluation, checkpoints and tracking."""

    @property
    def policy(self) -> LearnedPolicy:
        """Acts as the learner now would. Using it does not change the learner."""

    @property
    def steps(self) -> int:
        """Progress so far, in the unit of `total_steps`."""

    @property
    def total_steps(self) -> int:
        """Where its budget ends."""

    def describe(self) -> dict[str, str]:
        """The sizes that it chose, for the banner."""

    def step(self, remaining: float) -> Metrics:
        """Learn a little. `remaining` is the share of the run still ahead, for schedules.

        If an env fails, the learner must be left as a checkpoint may hold it.
        """

    def state(self) -> State:
        """All that `restore` needs besides the policy, on the CPU."""

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Go on exactly as the learner that gave `state` would have, given its policy."""


class Archive(Protocol):
    """What a learner adds if much of its state never changes, so that it is written only once."""

    def pieces(self) -> list[str]:
        """Names the unchanging parts of its state. `restore` gets each `nested` in the rest."""

    def piece(self, name: str) -> State:
        """One of those."""


def nested[T](prefix: str, state: Mapping[str, T]) -> dict[str, T]:
    """A part's state under its name."""
    return {f"{prefix}.{name}": tensor for name, tensor in state.items()}


def part(prefix: str, state: Mapping[str, Tensor]) -> State:
    """The inverse of `nested`."""
    start = f"{prefix}."
    return {name.removeprefix(start): x for name, x in state.items() if name.startswith(start)}
