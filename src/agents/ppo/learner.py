"""PPO: collect a rollout, estimate advantages, then take clipped steps on shuffled batches."""

import math
import threading
import time
import weakref
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from agents.compute import Compute
from agents.config import OptimConfig
from agents.descent import MEASURED_FRAMES, Descent
from agents.learner import AllReduce, Metrics, State, alone, nested, part
from agents.nets.actor_critic import ActorCritic
from agents.nets.quick import is_quick
from agents.policy import NetworkPolicy, Played
from agents.ppo.config import PPOConfig
from agents.ppo.fused_objective import fused_objective
from agents.ppo.objective import FIGURES, Goals, Shares, objective
from agents.ppo.quick_gradient import QuickGradient
from agents.ppo.rollout import Collector, Rollout
from agents.returns import ReturnScaler, advantages, explained_variance
from envs.batch import Ints
from envs.episodes import training_figures
from envs.streams import key_for


class PPO:
    """A `Learner`. It counts frames."""

    def __init__(
        self,
        config: PPOConfig,
        optim: OptimConfig,
        collector: Collector,
        *,
        total_steps: int,
        seed: int,
        all_reduce: AllReduce = alone,
    ) -> None:
        self.config, self.optim, self.collector = config, optim, collector
        self.seed, self.all_reduce = seed, all_reduce
        self.compute: Compute = collector.compute
        self.network: ActorCritic = collector.policies[0].network
        self.policy = NetworkPolicy(self.network, self.compute)
        self.frames = int(all_reduce(torch.tensor(collector.config.frames)))  # an update, all ranks
        self.steps, self.total_steps = 0, total_steps // self.frames * self.frames
        self.batches = math.ceil(self.frames / optim.bs)  # an epoch

        self.descent = Descent(optim, self.network, self.compute, FIGURES)
        self._first_frame = collector.first_env * collector.config.steps  # of this rank
        self._quick = threading.local()
        self.scaler = ReturnScaler(collector.env.num_envs, config.gamma)
        self.objective = fused_objective if self.compute.on_numba else objective
        self._gradient = self.compute.replayed(self._chunk_gradient)
        first, loads = self.network.prepare(collector.env.observe())
        self.descent.learn_scales(
            self.policy.fitting(first, loads), self.compute.upload, all_reduce
        )

    def describe(self) -> dict[str, str]:
        """The sizes that it chose, for the banner."""
        size = math.ceil(self.frames / self.batches)
        update = f"{self.optim.update_epochs} epoch(s) x {self.batches} batches of {size:,} frames"
        return {"network": self.descent.describe(), **self.collector.describe(), "update": update}

    def step(self, remaining: float) -> Metrics:
        """One rollout and its update."""
        started = time.perf_counter()
        rollout = self.collector.collect()
        collected = time.perf_counter()
        goals = self.estimate(rollout)
        metrics = self.update(rollout, goals, remaining)
        count = len(rollout.loads)
        # Only now, so that the update saw every frame exactly as the rollout did.
        sample = self._generator("measure").choice(
            count, min(count, MEASURED_FRAMES), replace=False
        )
        runs = self.compute.chunks(rollout.loads[sample])
        self.descent.learn_scales(
            runs, lambda run: rollout.store.take(sample[run]).frames, self.all_reduce
        )
        self.steps += self.frames
        value = rollout.transitions.value.take(rollout.places)
        return {
            **training_figures(rollout.episodes),
            **metrics,
            "ppo/explained_variance": explained_variance(value, goals.value),
            "time/rollout": collected - started,
            "time/update": time.perf_counter() - collected,
        }

    def estimate(self, rollout: Rollout) -> Goals[np.ndarray]:
        """The advantage and the value target of each frame."""
        config, steps = self.config, rollout.transitions
        if config.scale_returns:
            ended = steps.terminated | steps.truncated
            steps = steps._replace(reward=self.scaler.scale(steps.reward, ended, self.all_reduce))
        gae_lambda = config.gae_lambda if config.gae else 1.0
        advantage = advantages(steps, gamma=config.gamma, gae_lambda=gae_lambda)
        return Goals(advantage.take(rollout.places), (advantage + steps.value).take(rollout.places))

    def update(self, rollout: Rollout, goals: Goals[np.ndarray], remaining: float) -> Metrics:
        """Step on each batch of each epoch, until one shows that the policy has moved too far."""
        descent, target = self.descent, self.config.target_kl
        rate = descent.rate(self.steps, self.frames, self.total_steps, remaining)
        entropy = self.config.ent_coef * (remaining if self.config.anneal_entropy else 1.0)
        for number, batch in enumerate(self._batches(rollout.lessons)):
            total = self.gradient(rollout, goals, batch, entropy, number)
            figures = descent.note(total)
            # Nothing has moved before the first step, whatever dropout makes it seem.
            if target is not None and number and figures[FIGURES.index("ppo/kl")] > target:
                break
            descent.step(total, rate)
        return descent.report(rate, self.steps)

    def gradient(
        self, rollout: Rollout, goals: Goals[np.ndarray], batch: Ints, entropy: float, number: int
    ) -> Tensor:
        """The flat gradient of one batch, followed by its `FIGURES`."""
        advantage, shares = self._weigh(rollout, goals.advantage[batch], batch, entropy)
        goals = Goals(advantage.astype(np.float32), goals.value[batch].astype(np.float32))

        def of_chunk(run: slice) -> Tensor:
            own = Goals(goals.advantage[run], goals.value[run])
            if quick := self._quick_gradient(rollout):
                return quick(batch[run], own, shares)
            key = key_for(self.seed, "dropout", self.steps, number, self._first_frame + run.start)
            return self._gradient((own, shares, np.array(key >> 1)), rollout.store.take(batch[run]))

        return self.all_reduce(
            self.compute.total(of_chunk, self.descent.chunks(rollout.loads[batch]))
        )

    def state(self) -> State:
        """All that `restore` needs besides the policy."""
        state = {"steps": torch.tensor(self.steps)} | nested("collector", self.collector.state())
        return state | self.descent.state() | nested("scaler", self.scaler.state())

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """The inverse of `state`."""
        self.steps = int(state["steps"])
        self.collector.restore(part("collector", state))
        self.descent.restore(state)
        self.scaler.restore(part("scaler", state))

    def _generator(self, stream: str) -> np.random.Generator:
        return np.random.default_rng(key_for(self.seed, stream, self.steps))

    def _batches(self, frames: Ints) -> Iterator[Ints]:
        generator = self._generator("shuffle")
        lacking = int(self.all_reduce(torch.tensor(max(self.batches - len(frames), 0))))
        for _ in range(self.optim.update_epochs):  # every rank takes as many steps, and none empty
            yield from np.array_split(generator.permutation(frames), max(self.batches - lacking, 1))

    def _weigh(
        self, rollout: Rollout, advantage: np.ndarray, batch: Ints, entropy: float
    ) -> tuple[np.ndarray, Shares[np.ndarray]]:
        """Advantages and shares by the whole batch's statistics, so that chunks change nothing."""
        decisions = rollout.store.rows(batch)[-len(rollout.store.tree.taken) :]  # they come last
        own = np.array(
            [len(batch), advantage.sum(), np.square(advantage).sum(), *decisions.tolist()]
        )
        frames, total, squares, *counts = self.all_reduce(torch.from_numpy(own)).tolist()
        if self.config.norm_adv and frames > 1:
            deviation = math.sqrt(max(squares - total * total / frames, 0) / (frames - 1))
            advantage = (advantage - total / frames) / (deviation + 1e-8)
        by_action = [1 / max(count * sum(map(bool, counts)), 1) for count in counts]
        shares = 1 / frames, 1 / max(sum(counts), 1), by_action, entropy
        return advantage, Shares(*[np.array(share, np.float32) for share in shares])

    def _quick_gradient(self, rollout: Rollout) -> QuickGradient | None:
        """This thread's twin of `_chunk_gradient` for a rollout, if there can be one."""
        local, store = self._quick, rollout.store
        if getattr(local, "store", None) is None or local.store() is not store:
            local.store, local.gradient = weakref.ref(store), None
            if (
                store.is_regular
                and self.objective is fused_objective
                and is_quick(self.network, self.compute)
            ):
                rows = self.optim.micro_bs or self.optim.bs
                local.gradient = QuickGradient(
                    self.config, self.network, self.descent.parameters, store.tree, rows
                )
        return local.gradient  # type: ignore[no-any-return]

    def _chunk_gradient(
        self, inputs: tuple[Goals[Tensor], Shares[Tensor], Tensor], old: Played
    ) -> Tensor:
        goals, shares, dropout_key = inputs
        with torch.enable_grad():
            new = self.network(old.frames, self.compute, dropout_key)
            loss, figures = self.objective(self.config, new, old, goals, shares)
        return self.descent.total(loss, figures)
