"""Trains one policy in the processes that torchrun starts.

Rank 0 leads: it alone reads the config, runs the loop, evaluates and writes. Each of the others
follows: it runs the calls that the leader's learner gets, on its own share of the envs.
"""

import atexit
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from safetensors.torch import load, save
from torch import Tensor

from agents.learner import Learner, Metrics, State, nested, part
from envs.errors import UserError
from experiments.curriculum import Curriculum
from experiments.signals import deferred_signals, pass_on

_EVALUATION_PATIENCE = timedelta(days=7)  # followers wait while the leader evaluates


class RankError(UserError, RuntimeError):
    """Another rank is gone."""


class Ranks:
    """This process's place among all, and the ways to talk to the others."""

    def __init__(self) -> None:
        with _in_contact():
            dist.init_process_group("gloo")
            self._orders: Any = dist.new_group(timeout=_EVALUATION_PATIENCE)
        atexit.register(dist.destroy_process_group)
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.on_machine = int(os.environ.get("LOCAL_RANK", "0"))

    @cached_property
    def _gpus(self) -> Any:
        return dist.new_group(backend="nccl")

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """The sum over all ranks."""
        total = tensor.clone(memory_format=torch.contiguous_format)
        with _in_contact():
            dist.all_reduce(total, group=self._gpus if tensor.is_cuda else None)
        return total

    def broadcast(self, message: Any = None) -> Any:
        """The leader's message."""
        box = [message]
        with _in_contact():
            dist.broadcast_object_list(box, 0, self._orders)
        return box[0]

    def gather(self, own: Any) -> list[Any]:
        """For the leader, each rank's value."""
        values = [None] * self.size
        with _in_contact():
            dist.gather_object(own, None if self.rank else values, 0)
        return values


def joined() -> Ranks | None:
    """The ranks, if torchrun started this process."""
    return _ranks() if "TORCHELASTIC_RUN_ID" in os.environ else None


_ranks = cache(Ranks)


@contextmanager
def _in_contact() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = str(error).splitlines()[0].rpartition("] ")[2].partition(". ")[0]
        mend = "Its own output says why. Start all ranks again with resume= to go on"
        raise RankError(f"lost contact with another rank ({cause}). {mend}") from None


class _Member:
    """What each rank does when the leader says so."""

    def __init__(self, ranks: Ranks, learner: Learner, curriculum: Curriculum) -> None:
        self.step, self.apply = learner.step, curriculum.apply
        self._rank, self._learner = ranks.rank, learner
        policy: Any = learner.policy
        self.network: torch.nn.Module = policy.network

    def take(self, weights: State) -> None:
        self.network.load_state_dict(weights)

    def state(self) -> bytes:
        return save(self._learner.state())  # torch cannot unpickle a tensor of uint64

    def restore(self, saved: bytes) -> None:
        state = load(saved)
        self._learner.restore(state | part(f"rank{self._rank}", state))


def follow(ranks: Ranks, learner: Learner, curriculum: Curriculum) -> None:
    """Do as the leader says, until it has finished. Signals are passed on to it."""
    member = _Member(ranks, learner, curriculum)
    with deferred_signals(str) as signals:
        while order := ranks.broadcast():
            name, arguments = order
            result = getattr(member, name)(*arguments)
            ranks.gather((result, signals.caught))


class Leader:
    """A `Learner`, and its `Curriculum`, that stand for those of all ranks."""

    def __init__(self, ranks: Ranks, learner: Learner, curriculum: Curriculum) -> None:
        self._ranks = ranks
        self._learner = learner
        self._member = _Member(ranks, learner, curriculum)
        self.policy, self.total_steps = learner.policy, learner.total_steps
        self._share_weights()

    @property
    def steps(self) -> int:
        """Those of all ranks together."""
        return self._learner.steps

    def describe(self) -> dict[str, str]:
        """The sizes of one rank."""
        return {
            "ranks": f"{self._ranks.size}, each with the rollout below"
        } | self._learner.describe()

    def step(self, remaining: float) -> Metrics:
        """Each figure is the mean over the ranks. Those of episodes are weighted by their count."""
        found: list[Metrics] = self._everywhere("step", remaining)
        metrics = {}
        for name in {name: None for own in found for name in own}:
            having = [own for own in found if name in own]
            weights = [own["episodes"] for own in having] if name.startswith("episode/") else None
            metrics[name] = float(np.average([own[name] for own in having], weights=weights))
        return metrics | {"episodes": sum(own["episodes"] for own in found)}

    def state(self) -> State:
        """The leader's, and of each other rank's what differs from that."""
        own, *others = map(load, self._everywhere("state"))
        state = dict(own)
        for rank, other in enumerate(others, 1):
            unlike = {k: x for k, x in other.items() if k not in own or not x.equal(own[k])}
            state |= nested(f"rank{rank}", unlike)
        return state

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """The inverse of `state`."""
        self._share_weights()
        self._everywhere("restore", save(dict(state)))

    def apply(self, settings: Mapping[str, Any]) -> None:
        """Set attributes of every env."""
        self._everywhere("apply", dict(settings))

    def dismiss(self) -> None:
        """Let the followers go."""
        self._ranks.broadcast(None)

    def _share_weights(self) -> None:
        self._everywhere("take", {k: x.cpu() for k, x in self._member.network.state_dict().items()})

    def _everywhere(self, name: str, *arguments: Any) -> list[Any]:
        self._ranks.broadcast((name, arguments))
        answers = self._ranks.gather((getattr(self._member, name)(*arguments), 0))
        if number := max(caught for _, caught in answers):
            pass_on(number)
        return [result for result, _ in answers]
