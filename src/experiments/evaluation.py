"""Scores a policy on whole, fresh episodes."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from agents.compute import Compute
from agents.learner import Metrics, Policy
from envs.episodes import EpisodeCounter, Episodes, averages, join_episodes, own
from envs.errors import require
from envs.factory import EnvFactory
from envs.streams import Keys, fold, keys_for
from envs.validation import check_finite
from envs.vector import even_slices
from experiments.config.schema import EvalConfig
from experiments.video import Recorder

_MOST_ENVS, _MOST_FOREIGN_ENVS = 2048, 16  # other people's may be costly to build


class Evaluator:
    """Has envs of its own. Each episode has its own seed, so `num_envs` changes no score."""

    def __init__(
        self,
        config: EvalConfig,
        training: EnvFactory,
        policy: Policy,
        compute: Compute,
        processes: int = 1,
    ) -> None:
        """`processes` is the number that training has."""
        self.config, self.policy, self.team = config, policy, compute.team
        factory = replace(training, config=replace(training.config, validate=True))
        if config.env:
            source = training.source if config.env.id in (None, training.config.id) else None
            factory = EnvFactory(config.env, source, training.seed, "eval.env")
        name, most = (
            factory.config.name,
            _MOST_ENVS if factory.config.kind == "built_in" else _MOST_FOREIGN_ENVS,
        )
        count = min(config.num_envs or max(most, config.processes or 0), config.episodes)
        self.env = factory.open(count, config.processes or min(processes, count))
        try:
            require(
                self.env.spaces.matches(policy.spaces),
                f"the env {name} with these kwargs has other entities or actions than the policy",
            )
            halves = self.env.divisible and not self.env.lockstep and compute.device.type == "cpu"
            self._lanes = even_slices(
                count, min(1 + halves, count // self.env.players), self.env.players
            )
            size = count if self.env.lockstep else self.env.players
            # So that frames too large for the policy are refused now.
            policy.act(self.env.reset(keys_for(0, "trial", size), slice(0, size)))
            has_pictures = not config.capture_videos or self.env.render(0) is not None
            require(has_pictures, f"{name} has no pictures for a video")
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Release its envs."""
        self.env.close()

    def evaluate(self, seed: int, stream: str, video: Path | None = None) -> Metrics:
        """The `eval/` figures on the episodes that `seed` and `stream` name."""
        keys, count = keys_for(seed, stream, self.config.episodes), self.env.num_envs

        def play(lane: slice) -> Episodes:
            firsts = range(lane.start, len(keys), count)
            waves = [(keys[i : i + lane.stop - lane.start], None if i else video) for i in firsts]
            return join_episodes(self._play(lane.start, *wave) for wave in waves)

        episodes = join_episodes((self.team.map if self.team.is_forked else map)(play, self._lanes))
        cut, returns = episodes.pop("cut"), episodes["return"]
        figures = averages(episodes) | {"episodes": len(returns), "cut": int(cut.sum())}
        if len(returns) > 1:
            figures["return_error"] = float(returns.std(ddof=1) / math.sqrt(len(returns)))
        return {f"eval/{name}": value for name, value in figures.items()}

    def _play(self, first: int, keys: Keys, video: Path | None) -> Episodes:
        """The first episode of one env per key. Later ones are dropped: short ones would abound."""
        env, size = self.env, self.env.num_envs if self.env.lockstep else len(keys)
        envs, counter = slice(first, first + size), EpisodeCounter(size)
        playing, keys, finished = np.arange(size) < len(keys), np.resize(keys, size), []
        obs, wanted = env.reset(keys, envs), np.count_nonzero(playing)
        draws = fold(keys, np.uint64(2**63))  # apart from the numbers that the envs draw
        recorder = Recorder(env)
        for t in range(self.config.steps):
            if video and playing[0]:
                recorder.record(0)
            actions = self.policy.act(
                obs, None if self.config.greedy else fold(draws, np.uint64(t))
            )
            step = env.step(actions, envs)
            check_finite(env.spaces, step, partial(_where, first, t + 1))
            obs, ended = step.obs, step.ended
            finished.append({k: v[playing[ended]] for k, v in counter.count(step).items()})
            playing &= ~ended
            if not playing.any():
                break
        if video:
            recorder.save(video)
        so_far = {"return": counter.returns, "length": counter.lengths, **own(env.figures(envs))}
        finished.append({name: values[playing] for name, values in so_far.items()})
        return join_episodes(finished) | {"cut": playing[:wanted]}


def _where(first: int, step: int, frame: int) -> str:
    return f"evaluation's env {first + frame} at step {step}"
