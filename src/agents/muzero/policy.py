"""Acting by searching a learned model."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from agents.compute import Compute
from agents.frames import Frames
from agents.muzero.model import Model
from agents.muzero.quick_step import quick_step
from agents.ragged import concatenate
from agents.replay.options import check_one_actor
from agents.search.searches import Found, Outcome, Root, Step, search
from agents.stored import StoredPolicy
from envs.batch import Actions, Batch, Floats, Ints
from envs.streams import Keys


class SearchPolicy(StoredPolicy[Model]):
    """Without keys it takes the search's best action, and with them it explores as in training."""

    def __init__(self, network: Model, compute: Compute) -> None:
        super().__init__(network, compute)
        self.search = network.muzero.search

    def decide(self, batch: Batch, keys: Keys | None) -> Actions:
        return {self.network.action: self._plan_batch(batch, keys).action}

    def logits(self, batch: Batch) -> dict[str, np.ndarray]:
        return {self.network.action: np.log(self._plan_batch(batch, None).policy.clip(1e-30))}

    def settings(self) -> dict[str, Any]:
        return {"muzero": asdict(self.network.muzero)}

    @torch.inference_mode()
    def plan(
        self, frames: Frames[np.ndarray], loads: Ints, keys: Keys | None, done: float = 1.0
    ) -> Found:
        """Search from some frames, as `search` does."""
        model, found, step = self.network, [], self.step_function()
        tree = (self.search.simulations + 1) * (model.muzero.latent + 10 * model.actions)
        for piece, own in self.fitting((frames, keys), loads + 16 * tree):
            latent = model.represent(self.compute.upload(piece), self.compute)
            (logits, value), allowed = model.predict(latent), piece.decisions[model.action].allowed
            root = Root(
                latent.cpu().numpy(),
                logits.cpu().numpy(),
                model.expected(value),
                allowed and allowed.values,
            )
            found.append(search(self.search, root, step, own, done))
        return concatenate(found)

    def step_function(self) -> Step:
        """The model as search takes it, while the weights stay as they are."""
        model = self.network
        if self.compute.on_numba and (quick := quick_step(model)):
            return quick

        @torch.inference_mode()
        def step(state: Floats, action: Ints) -> Outcome:
            latent, hidden = model.advance(*self.compute.upload((state, action)))
            logits, value = model.predict(latent)
            reward = model.expected(model.reward(hidden))
            discount = np.full(len(action), model.muzero.gamma, np.float32)
            return Outcome(
                latent.cpu().numpy(), reward, discount, logits.cpu().numpy(), model.expected(value)
            )

        return step

    def _plan_batch(self, batch: Batch, keys: Keys | None) -> Found:
        check_one_actor(batch.choices[self.network.action])
        return self.plan(*self.network.prepare(batch), keys)
