"""Fits a policy to the decisions in a capture."""

import math
import time
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from agents.clone.config import CloneConfig
from agents.compute import Compute
from agents.config import OptimConfig
from agents.descent import MEASURED_FRAMES, Descent
from agents.frames import Frames
from agents.learner import Metrics, State, alone
from agents.nets.actor_critic import ActorCritic
from agents.policy import NetworkPolicy
from agents.ragged import Column
from agents.store import Store
from envs.batch import Ints
from envs.captures import Capture, Samples
from envs.errors import require
from envs.spaces import Continuous
from envs.streams import key_for

_BATCHES_A_STEP = 16


class Clone:
    """A `Learner`. It counts the frames that it has learned from."""

    def __init__(
        self,
        config: CloneConfig,
        optim: OptimConfig,
        network: ActorCritic,
        compute: Compute,
        *,
        seed: int,
    ) -> None:
        capture = Capture(config.capture)
        require(
            capture.spaces.matches(network.spaces),
            f"{config.capture} has other entities or actions: name its env and kwargs",
        )
        self.config, self.compute, self.seed = config, compute, seed
        self.policy, samples = NetworkPolicy(network, compute), capture.read()
        frames, self._loads = network.prepare(samples.obs)
        self._store = Store([compute.upload((frames, self._goals(samples, frames)))], compute)
        self._decisions = np.sum([x.actors.counts for x in frames.decisions.values()], axis=0)
        # Whole episodes are held out, since neighbouring frames are nearly the same.
        sources = self._generator("holdout").permutation(np.unique(samples.env))
        is_held = np.isin(samples.env, sources[: int(config.holdout * len(sources))])
        self._training, self._held = np.flatnonzero(~is_held), np.flatnonzero(is_held)
        self.steps, self.total_steps = 0, config.epochs * len(self._training)
        require(
            (optim.lr_warmup_steps or 0) < self.total_steps,
            f"optim.lr_warmup_steps must be less than all epochs' {self.total_steps:,} frames",
        )
        self.descent = Descent(optim, network, compute, ("loss/clone",))
        sample = self._generator("measure").permutation(self._training)[: 8 * MEASURED_FRAMES]
        runs = compute.chunks(self._loads[sample])
        self.descent.learn_scales(runs, lambda run: self._store.take(sample[run])[0], alone)

    def describe(self) -> dict[str, str]:
        """The sizes that it chose, for the banner."""
        return {
            "network": self.descent.describe(),
            "capture": f"{len(self._training):,} frames, and {len(self._held):,} held out",
        }

    def step(self, remaining: float) -> Metrics:
        """Some batches of the present epoch. After its last, also score the frames held out."""
        started, count, descent = time.perf_counter(), len(self._training), self.descent
        epoch, done = divmod(self.steps, count)
        order = self._generator("shuffle", epoch).permutation(self._training)
        steps = math.ceil(count / (_BATCHES_A_STEP * descent.config.bs))
        frames = order[done : done + math.ceil(count / steps)]
        rate = descent.rate(self.steps, len(frames), self.total_steps, remaining)
        for number, batch in enumerate(
            np.array_split(frames, math.ceil(len(frames) / descent.config.bs))
        ):
            total = self._total(batch, key_for(self.seed, "dropout", self.steps, number))
            descent.note(total)
            descent.step(total, rate)
        metrics = descent.report(rate, self.steps)
        self.steps += len(frames)
        if len(self._held) and self.steps % count == 0:
            metrics["loss/holdout"] = self._total(self._held, None).item()
        return metrics | {"time/update": time.perf_counter() - started}

    def state(self) -> State:
        """All that `restore` needs besides the policy."""
        return {"steps": torch.tensor(self.steps)} | self.descent.state()

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """The inverse of `state`."""
        self.steps = int(state["steps"])
        self.descent.restore(state)

    def _goals(self, samples: Samples, frames: Frames[np.ndarray]) -> dict[str, Column[np.ndarray]]:
        """Each action's choices, or its recorded distributions."""
        goals = {}
        for name, space in self.policy.spaces.actions.items():
            actors, _, allowed = frames.decisions[name]
            if self.config.loss == "logits":
                require(name in samples.logits, "clone.loss=logits needs a capture with logits")
                goals[name] = Column((allowed or actors).counts, samples.logits[name])
            elif isinstance(space, Continuous):
                goals[name] = Column(actors.counts, space.unfit(samples.actions[name]))
            else:
                goals[name] = Column(actors.counts, samples.actions[name])
        return goals

    def _total(self, batch: Ints, key: int | None) -> Tensor:
        """The mean loss of a batch's decisions, after its gradient if there is a dropout key."""
        share = 1 / max(self._decisions[batch].sum(), 1)

        def of_chunk(run: slice) -> Tensor:
            frames, goals = self._store.take(batch[run])
            dropout = None if key is None else self.compute.upload(np.array((key >> 2) + run.start))
            with torch.set_grad_enabled(key is not None):
                sums = []
                for name, own in self.policy.network(frames, self.compute, dropout).actions.items():
                    goal = goals[name].values
                    losses = (
                        own.divergence(goal)
                        if self.config.loss == "logits"
                        else -own.score(goal)[0]
                    )
                    sums.append(own.actors.masked(losses).sum())
                loss = torch.stack(sums).sum(0, keepdim=True) * share
            return loss if key is None else self.descent.total(loss, loss.detach())

        return self.compute.total(of_chunk, self.descent.chunks(self._loads[batch]))

    def _generator(self, stream: str, *path: int) -> np.random.Generator:
        return np.random.default_rng(key_for(self.seed, stream, *path))
