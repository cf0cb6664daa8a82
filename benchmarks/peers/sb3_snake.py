"""Stable-Baselines3's PPO on Snake with rays and the game's own reward. Writes summary.json.

Usage, in the peers' venv with our src/ on the path: sb3_snake.py FRAMES SEED THREADS
It plays our compiled env, and skips the recipe's periodic evaluations. Both save it time.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv

from envs.snake.env import Snake
from envs.streams import keys_for


class RaySnake(VecEnv):
    """Our env behind their interface. `foods` holds each env's first score."""

    def __init__(self, count: int, seed: int, stream: str) -> None:
        self.env, self.keys = Snake(count, observation="rays"), keys_for(seed, stream, count)
        self.foods: dict[int, int] = {}
        super().__init__(count, spaces.Box(0, 1, (16,)), spaces.Discrete(4))

    def reset(self) -> np.ndarray:
        return self.env.reset(self.keys).global_features

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> tuple[Any, ...]:
        step, infos = self.env.step({"move": self.actions}), [{} for _ in range(self.num_envs)]
        for row, env in enumerate(np.flatnonzero(step.ended)):
            infos[env]["terminal_observation"] = step.final.global_features[row]
            infos[env]["TimeLimit.truncated"] = step.truncated[env]
            self.foods.setdefault(env, step.metrics["foods"][row])
        return step.obs.global_features, step.reward.astype(np.float32), step.ended, infos

    def get_attr(self, *_: Any, **__: Any) -> list[None]:
        return [None] * self.num_envs

    env_is_wrapped = env_method = set_attr = close = get_attr


def main(frames: int, seed: int, threads: int = 1) -> None:
    """Train, then play 100 fresh episodes."""
    torch.set_num_threads(threads)
    model = PPO(
        "MlpPolicy",
        RaySnake(4, seed, "env"),
        learning_rate=3e-4,
        n_steps=2048,
        batch_size=64,
        n_epochs=4,
        gamma=0.99,
        gae_lambda=0.95,
        clip_range=0.2,
        ent_coef=0.005,
        policy_kwargs={"net_arch": [128, 128], "activation_fn": torch.nn.ReLU},
        seed=seed,
        device="cpu",
    )
    started = time.perf_counter()
    model.learn(frames)
    seconds, fresh = time.perf_counter() - started, RaySnake(100, seed, "evaluation")
    evaluate_policy(model, fresh, n_eval_episodes=100, warn=False)
    summary = {"train_seconds": seconds, "eval/foods": np.mean(list(fresh.foods.values()))}
    Path("summary.json").write_text(json.dumps(summary))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
