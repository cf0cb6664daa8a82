"""Runs that take a moment."""

import json
import subprocess
import sys
import time

import experiments

TINY = [
    *("env=multi_snake", "net.d_model=16", "rollout.num_envs=8", "rollout.steps=8", "optim.bs=32"),
    *("total_timesteps=320", "eval.episodes=4", "eval.steps=20", "threads=1", "device=cpu"),
]
DIAL = [
    *("env=custom", "env.id=support.sweep_envs:Dial", "rollout.num_envs=4", "rollout.steps=4"),
    *("optim.bs=16", "total_timesteps=96", "eval.episodes=4", "rollout.processes=1", "device=cpu"),
]


class Crash(BaseException):
    """Ends a run without a checkpoint, as a kill would."""


def crash_if(is_due):
    def on_update(metrics):
        if is_due(metrics["step"]):
            raise Crash

    return on_update


def tiny_config(*overrides):
    return experiments.load_config([*TINY, *overrides])


def logged(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def saved_weights(folder):
    return (folder / "checkpoints/latest/policy.safetensors").read_bytes()


def command(*arguments, module="train"):
    return [sys.executable, "-m", f"experiments.{module}", *map(str, arguments)]


def run_command(*arguments, cwd, module="train"):
    return subprocess.run(
        command(*arguments, module=module), cwd=cwd, capture_output=True, text=True, check=False
    )


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
