"""Learning from a replay: play a rollout into it, then take the updates that those frames earn."""

import time
from collections.abc import Mapping
from functools import reduce
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from agents.descent import Descent
from agents.learner import Metrics, State, alone, nested, part
from agents.memory import total_memory
from agents.replay.buffer import Replay
from agents.replay.config import ReplayConfig
from agents.replay.explorer import Decide, Explorer
from agents.replay.target import Target
from agents.stored import StoredPolicy
from envs.batch import Floats, Ints
from envs.captures import Samples
from envs.episodes import Episodes, join_episodes, training_figures
from envs.errors import EnvError, require
from envs.streams import fold, key_for

_FRAMES_A_STEP = 1000  # at least; each step is a line of metrics
_MEASURED_FRAMES = 256  # a step, for the normalisers


class Method(Protocol):
    """What sets one such algorithm apart."""

    descent: Descent
    target: Target[Any]
    notes: Mapping[str, tuple[int, ...]]  # the shape of each figure that it keeps with a frame

    @property
    def policy(self) -> StoredPolicy[Any]:
        """Acts as it now would."""

    def begin(self, replay: Replay, frames: int, key: np.uint64, /) -> None:
        """Get ready for a step that collects so many frames. The weights may have been replaced."""

    def decider(self, done: float, updates: int, /) -> Decide:
        """How to act with the share `done` of the run behind, and after so many updates."""

    def learn(
        self, replay: Replay, slots: Ints, weights: Floats, updates: int, key: int, /
    ) -> tuple[Tensor, Floats]:
        """The `Descent` total of a weighted sum of frames' losses, and each frame's error."""

    def review(self, metrics: Metrics, done: float, /) -> Metrics:
        """The metrics of a step, with its own."""


class ReplayLearner:
    """A `Learner` and an `Archive`. It counts the frames that it has collected."""

    def __init__(
        self,
        method: Method,
        config: ReplayConfig,
        explorer: Explorer,
        *,
        total_steps: int,
        seed: int,
    ) -> None:
        self.method, self.config, self.explorer, self.seed = method, config, explorer, seed
        self.policy, self.descent, self.compute = method.policy, method.descent, explorer.compute
        self.frames = explorer.config.frames  # a rollout
        require(
            config.capacity >= 4 * self.frames,
            f"replay.capacity must hold four rollouts, which is {4 * self.frames:,} frames",
        )
        self.steps, self.updates, self.total_steps = 0, 0, total_steps // self.frames * self.frames
        first, loads = self.policy.network.prepare(explorer.env.observe())
        self.replay = Replay(config, first, method.notes, total_memory() // self.compute.team.size)
        self.descent.learn_scales(self.policy.fitting(first, loads), self.compute.upload, alone)
        self._key = np.uint64(key_for(seed, "replay"))

    def describe(self) -> dict[str, str]:
        """The sizes that it chose, for the banner."""
        size, replay = self.descent.config.bs, self.replay
        batches = self.frames * self.config.ratio / size
        return {
            "network": self.descent.describe(),
            **self.explorer.describe(),
            "replay": f"{self.config.capacity:,} frames in about {replay.bytes / 1e6:,.0f} MB",
            "update": f"{batches:.3g} batches of {size:,} frames a rollout",
        }

    def step(self, remaining: float) -> Metrics:
        """Some rollouts, each followed by its updates."""
        rounds = min(
            -(-_FRAMES_A_STEP // self.frames), (self.total_steps - self.steps) // self.frames
        )
        first, before, started = self.steps, self.updates, time.perf_counter()
        episodes, samples, playing, config = list[Episodes](), list[Samples](), 0.0, self.config
        self.method.begin(self.replay, rounds * self.frames, self._fold("begin"))
        for _ in range(rounds):
            done = min(1 - remaining + (self.steps - first) / self.total_steps, 1)
            moment = time.perf_counter()
            found = self.explorer.explore(
                self.replay, self.policy, self.method.decider(done, self.updates)
            )
            episodes, samples = episodes + found[0], samples + found[1]
            playing += time.perf_counter() - moment
            rate = self.descent.rate(self.steps, self.frames, self.total_steps, 1 - done)
            self.steps += self.frames
            if (due := self._updates_due()) and not self.updates:
                self._learn_scales(8 * _MEASURED_FRAMES)
            for _ in range(due):
                self.update(rate, config.beta + (1 - config.beta) * done * config.anneal_beta)
        if not self.replay.usable and self.steps > self.frames:
            raise EnvError(
                "no move can be learned from, as every episode is truncated after one, in a frame "
                "that asks for nothing: name that frame's actor, or terminate instead"
            )
        if self.explorer.recording:
            self.explorer.recording.keep(samples)
        metrics = training_figures(join_episodes(episodes))
        if self.updates > before:
            metrics |= self.descent.report(rate, self.steps)
            self._learn_scales(_MEASURED_FRAMES)
        times = {"time/rollout": playing, "time/update": time.perf_counter() - started - playing}
        return self.method.review(metrics, done) | {"replay/frames": self.replay.usable} | times

    def update(self, rate: float, beta: float) -> None:
        """One step on one batch."""
        replay = self.replay
        size = self.descent.config.bs
        key = int(fold(self._key, np.uint64(self.updates)))
        self.method.target.follow(self.updates)
        slots, weights = replay.draw(np.uint64(key), size, beta)
        weights /= size

        def of_chunk(run: slice) -> tuple[Tensor, Floats]:
            return self.method.learn(
                replay, slots[run], weights[run], self.updates, (key >> 2) + run.start
            )

        totals, errors = zip(
            *self.compute.share(of_chunk, self.descent.chunks(replay.moves.load.take(slots))),
            strict=True,
        )
        replay.prioritise(slots, np.concatenate(errors))
        self.descent.note(total := reduce(Tensor.add_, totals))
        self.descent.step(total, rate)
        self.updates += 1

    def state(self) -> State:
        """All that `restore` needs besides the policy and the pieces."""
        own = {"steps": torch.tensor(self.steps), "updates": torch.tensor(self.updates)}
        own["target"] = self.method.target.weights.to("cpu", copy=True)
        return (
            own
            | self.descent.state()
            | self.replay.state()
            | nested("explorer", self.explorer.state())
        )

    def pieces(self) -> list[str]:
        """See `Archive`."""
        return self.replay.pieces()

    def piece(self, name: str) -> State:
        """See `Archive`."""
        return self.replay.piece(name)

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """The inverse of `state`, for a new learner."""
        self.steps, self.updates = int(state["steps"]), int(state["updates"])
        self.method.target.weights.copy_(state["target"])
        self.descent.restore(state)
        self.replay.restore(state)
        self.explorer.restore(part("explorer", state))

    def _updates_due(self) -> int:
        """Those that the last rollout earned. Frames of the first fill earn none."""
        config, size = self.config, self.descent.config.bs
        earned = [
            int(max(x - config.min_fill, 0) * config.ratio / size)
            for x in (self.steps - self.frames, self.steps)
        ]
        return earned[1] - earned[0] if self.replay.usable else 0

    def _learn_scales(self, count: int) -> None:
        slots = self.replay.draw_evenly(self._fold("measure"), count)
        runs = self.compute.chunks(self.replay.moves.load.take(slots))
        self.descent.learn_scales(
            runs, lambda run: self.compute.upload(self.replay.frames(slots[run])), alone
        )

    def _fold(self, stream: str) -> np.uint64:
        return np.uint64(key_for(self.seed, stream, self.steps))
