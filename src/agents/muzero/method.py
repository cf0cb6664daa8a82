"""MuZero: act by search, and teach the unrolled model what followed."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from agents.compute import Compute
from agents.config import OptimConfig
from agents.descent import Descent
from agents.learner import Metrics
from agents.muzero.lessons import Lessons, lessons
from agents.muzero.model import Model
from agents.muzero.policy import SearchPolicy
from agents.muzero.support import centres, two_hot
from agents.ragged import concatenate
from agents.replay.buffer import Notes, Replay
from agents.replay.explorer import Decide
from agents.replay.target import Target
from agents.search.searches import Found
from envs.batch import Batch, Floats, Ints
from envs.errors import UserError
from envs.streams import Keys, fold

FIGURES = (
    "loss/policy",
    "loss/value",
    "loss/reward",
    "loss/consistency",
    "muzero/error",
    "muzero/clipped",
)
_MOST_CLIPPED = 0.05
_REANALYSED = 256  # frames at a time


class MuZero:
    """A `Method`."""

    def __init__(self, model: Model, optim: OptimConfig, compute: Compute) -> None:
        self.config, self.model, self.compute = model.muzero, model, compute
        self.policy = SearchPolicy(model, compute)
        self.descent = Descent(optim, model, compute, FIGURES)
        self.target = Target(self.config, model, self.descent)
        self.notes: Mapping[str, tuple[int, ...]] = {"policy": (model.actions,), "value": ()}
        self._centres = centres(self.config.bins, self.config.value_limit)

    def begin(self, replay: Replay, frames: int, key: np.uint64) -> None:
        """Reanalyse: search some old frames again with the present model."""
        count = min(round(frames * self.config.reanalyse), replay.usable)
        if not (count and self.descent.optimizers[0].count):  # before any step, nothing is new
            return
        slots = np.sort(np.random.default_rng(key).choice(replay.size, count, replace=False))

        def search(own: Ints) -> Notes:
            keys = fold(key, own.astype(np.uint64))
            return _notes(self.policy.plan(replay.frames(own), replay.moves.load.take(own), keys))

        found = self.compute.share(search, np.array_split(slots, -(-count // _REANALYSED)))
        for name, values in concatenate(found).items():
            replay.notes[name][slots] = values

    def decider(self, done: float, _updates: int) -> Decide:
        """See `Method`."""

        def decide(batch: Batch, keys: Keys) -> tuple[Ints, Notes]:
            found = self.policy.plan(*self.model.prepare(batch), keys, done)
            return found.action, _notes(found)

        return decide

    @torch.enable_grad()
    def learn(
        self, replay: Replay, slots: Ints, weights: Floats, updates: int, key: int
    ) -> tuple[Tensor, Floats]:
        """See `Method`. The unrolled steps together weigh as much as the first."""
        config, model, steps = self.config, self.model, self.config.unroll_steps
        goals = lessons(config, replay, slots, partial(self._value_of, replay), updates)
        shares = np.array([1, *[1 / steps] * steps], np.float32)[:, None] * weights
        known, later = shares * goals.known, weights / steps * goals.known[:-1]
        wanted = (
            (goals.policy * shares[:, :, None]).reshape(-1, model.actions),
            two_hot(goals.value.ravel(), self._centres) * known.reshape(-1, 1),
            two_hot(goals.reward[:-1].ravel(), self._centres) * later.reshape(-1, 1),
        )
        frames, dropout, action, wanted = self.compute.upload(
            (replay.frames(slots), np.array(key), goals.action, wanted)
        )

        latents, hidden = self.unroll(model.represent(frames, self.compute, dropout), action[:-1])
        logits = *model.predict(latents), model.reward(hidden)
        losses = [
            -torch.dot(x.log_softmax(1).ravel(), goal.ravel())
            for x, goal in zip(logits, wanted, strict=True)
        ]
        losses.append(self._inconsistency(replay, goals, latents[len(slots) :], shares[1:]))
        loss = (
            losses[0]
            + config.value_coef * losses[1]
            + losses[2]
            + config.consistency_coef * losses[3]
        )

        error = model.expected(logits[1][: len(slots)]) - goals.value[0]
        sums = np.array(
            [np.abs(error).sum(), (np.abs(goals.value[0]) > config.value_limit).sum()], np.float32
        )
        figures = torch.cat(
            [torch.stack(losses).detach(), self.compute.upload(sums / self.descent.config.bs)]
        )
        return self.descent.total(loss, figures), error

    def unroll(self, latent: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """[(K + 1) B, latent] from the first on, and [K B, width] for the rewards between them."""
        latents, hidden = [latent], []
        for action in actions:
            # Half the gradient passes each step, so that their sum stays bounded.
            latent, own = self.model.advance(latents[-1].lerp(latents[-1].detach(), 0.5), action)
            latents.append(latent)
            hidden.append(own)
        return torch.cat(latents), torch.cat(hidden)

    def review(self, metrics: Metrics, _done: float) -> Metrics:
        """Refuse to go on with values that the classes cannot hold."""
        if (share := metrics.get("muzero/clipped", 0)) > _MOST_CLIPPED:
            limit = f"muzero.value_limit={self.config.value_limit:g}"
            raise UserError(
                f"{share:.0%} of the returns lie beyond {limit}: start again with a higher one"
            )
        return metrics

    def _value_of(self, replay: Replay, slots: Ints) -> Floats:
        if self.config.bootstrap == "search":
            return replay.notes["value"].take(slots)
        with torch.no_grad():
            return self.model.expected(self.target.network.predict(self._steady(replay, slots))[1])

    def _inconsistency(
        self, replay: Replay, goals: Lessons, latents: Tensor, shares: Floats
    ) -> Tensor:
        """One less the correlation with the real frame's target latent (Ye et al. 2021)."""
        if self.model.projection is None:
            return latents.new_zeros(())
        path = goals.slots[1:]
        real = self._steady(replay, np.where(path >= 0, path, goals.slots[0]).ravel())
        likeness = F.cosine_similarity(
            self.model.projection(latents), real - real.mean(1, keepdim=True)
        )
        return torch.dot(1 - likeness, self.compute.upload((shares * (path >= 0)).ravel()))

    @torch.no_grad()
    def _steady(self, replay: Replay, slots: Ints) -> Tensor:
        pieces = self.policy.fitting(replay.frames(slots), replay.moves.load.take(slots))
        return torch.cat(
            [self.target.network.represent(self.compute.upload(x), self.compute) for x in pieces]
        )


def _notes(found: Found) -> Notes:
    return {"policy": found.policy, "value": found.value}
