"""Scores a policy on whole, fresh episodes."""

import math
from pathlib import Path

import numpy as np

from agents.compute import Compute
from agents.learner import Metrics, Policy
from envs.episodes import EpisodeCounter, Episodes, averages, join_episodes
from envs.errors import require
from envs.registry import make_env
from envs.streams import Keys, fold, keys_for
from envs.validation import check_finite
from experiments.config.schema import EnvConfig, EvalConfig
from experiments.video import Recorder


class Evaluator:
    """Has envs of its own. Each episode has its own seed, so `num_envs` changes no score."""

    def __init__(
        self, config: EvalConfig, training_env: EnvConfig, policy: Policy, compute: Compute
    ) -> None:
        self.config, self.policy, self.team = config, policy, compute.team
        waves = 2 if compute.device.type == "cpu" else 1  # for two cores to share
        count = min(
            config.num_envs or min(math.ceil(config.episodes / waves), 1024), config.episodes
        )
        env = config.env or training_env
        self.env = make_env(env.id, env.kwargs, count, "eval.env" if config.env else "env")
        require(
            self.env.spaces.matches(policy.spaces),
            f"the env {env.id} with these kwargs has other entities or actions than the policy",
        )
        first = self.env.reset(keys_for(0, "trial", self.env.players), slice(0, self.env.players))
        policy.act(first)  # so that frames too large for it are refused now
        has_pictures = self.env.render(0) is not None
        require(has_pictures or not config.capture_videos, f"{env.id} has no pictures for a video")

    def evaluate(self, seed: int, stream: str, video: Path | None = None) -> Metrics:
        """The `eval/` figures on the episodes that `seed` and `stream` name."""
        keys, count = keys_for(seed, stream, self.config.episodes), self.env.num_envs

        def wave(first: int) -> Episodes:
            return self._play(keys[first : first + count], None if first else video)

        firsts = range(0, len(keys), count)
        episodes = join_episodes((self.team.map if self.team.is_forked else map)(wave, firsts))
        cut, returns = episodes.pop("cut"), episodes["return"]
        figures = averages(episodes) | {"episodes": len(returns), "cut": int(cut.sum())}
        if len(returns) > 1:
            figures["return_error"] = float(returns.std(ddof=1) / math.sqrt(len(returns)))
        return {f"eval/{name}": value for name, value in figures.items()}

    def _play(self, keys: Keys, video: Path | None) -> Episodes:
        """The first episode of one env per key. Later ones are dropped: short ones would abound."""
        env, envs, counter = self.env, slice(0, len(keys)), EpisodeCounter(len(keys))
        obs, playing, finished = env.reset(keys, envs), np.ones(len(keys), np.bool_), []
        draws = fold(keys, np.uint64(2**63))  # apart from the numbers that the envs draw
        recorder = Recorder(env)
        for t in range(self.config.steps):
            if video and playing[0]:
                recorder.record(0)
            actions = self.policy.act(
                obs, None if self.config.greedy else fold(draws, np.uint64(t))
            )
            step = env.step(actions, envs)
            check_finite(env.spaces, step)
            obs, ended = step.obs, step.ended
            finished.append({k: v[playing[ended]] for k, v in counter.count(step).items()})
            playing &= ~ended
            if not playing.any():
                break
        if video:
            recorder.save(video)
        so_far = {"return": counter.returns, "length": counter.lengths, **env.figures(envs)}
        finished.append({name: values[playing] for name, values in so_far.items()})
        return join_episodes(finished) | {"cut": playing}
