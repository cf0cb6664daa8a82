"""Stable-Baselines3's PPO or DQN on a Gymnasium env. Writes its progress like our metrics.jsonl.

Usage, in the peers' venv: sb3_gym.py JOB, with the arguments of `main` as JSON.
"""

import json
import sys
import time
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import gymnasium
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecNormalize,
    sync_envs_normalization,
)


class Scorer(BaseCallback):
    """Logs after each update, with a greedy score every so often. Scoring is off the clock."""

    def __init__(self, envs: Any, interval: int, episodes: int, target: float) -> None:
        super().__init__()
        self.envs, self.interval, self.episodes, self.target = envs, interval, episodes, target
        self.started, self.scored, self.is_done = time.perf_counter(), 0, False
        self.logged = 0

    def _on_step(self) -> bool:
        return not self.is_done

    def _on_rollout_start(self) -> None:
        steps, now = self.model.num_timesteps, time.perf_counter()
        if not steps or self.is_done or steps - self.logged < 256:  # DQN's rollouts are tiny
            return
        self.logged = steps
        line = {"step": steps, "seconds": now - self.started}
        if steps // self.interval > self.scored:
            self.scored = steps // self.interval
            sync_envs_normalization(self.training_env, self.envs)
            line["eval/return"] = evaluate_policy(self.model, self.envs, self.episodes)[0].item()
            self.is_done = line["eval/return"] >= self.target
        with Path("metrics.jsonl").open("a") as metrics:
            print(json.dumps(line), file=metrics)
        self.started += time.perf_counter() - now

    _on_training_end = _on_rollout_start


def main(
    *,
    env: str,
    envs: int,
    frames: int,
    seed: int,
    ppo: dict[str, Any] | None = None,
    dqn: dict[str, Any] | None = None,
    wrappers: tuple[str, ...] = (),
    normalize: bool = False,
    falling: tuple[str, ...] = (),
    threads: int = 1,
    subprocesses: bool = False,
    interval: int = 10**12,
    episodes: int = 1,
    target: float = 0,
) -> None:
    """Train until a score reaches `target`. The settings in `falling` go linearly to 0."""

    def create() -> gymnasium.Env:
        classes = [resolve_name(name) for name in wrappers]
        made = gymnasium.make(env)
        for wrapper in classes:
            made = wrapper(made)
        return made

    ppo = ppo or {}
    torch.set_num_threads(threads)
    vector = SubprocVecEnv if subprocesses else DummyVecEnv
    training = make_vec_env(create, envs, seed, vec_env_cls=vector)
    scoring = make_vec_env(create, min(episodes, 10), seed + 10**6)
    if normalize:
        training = VecNormalize(training, gamma=ppo.get("gamma", 0.99))
        scoring = VecNormalize(scoring, training=False, norm_reward=False)
    ppo |= {name: LinearSchedule(ppo[name], 0, 1) for name in falling}
    model = (DQN if dqn else PPO)("MlpPolicy", training, seed=seed, device="cpu", **(dqn or ppo))
    model.learn(frames, Scorer(scoring, interval, episodes, target))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
