"""Runs a learner on all members of its team."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import torch

from agents.compute import Compute
from agents.learner import Learner


@contextmanager
def on_all_cores(learner: Learner, compute: Compute) -> Iterator[Learner]:
    """The learner, backed by forked copies where that works, and elsewhere by threads.

    Load weights before entering. Afterwards only the policy is whole: the copies held some envs.
    """
    team = compute.team
    if team.size > 1 and compute.device.type == "cpu" and sys.platform == "linux":
        with team.forked(_Probed(learner, compute)) as call:
            if call("can_learn"):
                yield cast(Learner, _Leader(learner, call))
                return
    yield learner


class _Probed:
    def __init__(self, learner: Learner, compute: Compute) -> None:
        self.step, self.state, self.restore = learner.step, learner.state, learner.restore
        self._team = compute.team

    def can_learn(self) -> bool:
        return all(self._team.map(_has_autograd, range(self._team.size)))


def _has_autograd(_member: int) -> bool:
    """False in a fork of a process that has a GPU and has already run a backward pass."""
    try:
        torch.ones((), requires_grad=True).backward()  # type: ignore[no-untyped-call]
    except RuntimeError:
        return False
    return True


class _Leader:
    def __init__(self, learner: Learner, call: Callable[..., Any]) -> None:
        self._learner = learner
        self.step, self.state, self.restore = (
            partial(call, m) for m in ("step", "state", "restore")
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(self._learner, name)
