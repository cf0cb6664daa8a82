"""DQN beside Stable-Baselines3, search beside mctx, and what the replay costs."""

import operator
import os
import statistics
import subprocess
import tempfile
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from benchmarks.own_envs import gym, sb3
from benchmarks.runs import (
    PEER_PYTHON,
    PEERS,
    ROOT,
    Result,
    Row,
    evaluated,
    learners_for,
    ours,
    rate_row,
    spread,
    trained,
    with_interval,
)

# Name: env, frames, width, batch size, frames and updates a round, frames first, updates a copy.
_SAME_WORK = {
    "CartPole": ("CartPole-v1", 9216, 256, 64, 256, 128, 1000, 128),
    "Snake with rays": ("envs.snake.gym:Snake-v0", 30_000, 128, 64, 4, 1, 10_000, 250),
}
_SCORED = (
    *[("dqn", env) for env in ("CartPole-v1", "Acrobot-v1", "LunarLander-v3", "snake")],
    *[("muzero", env) for env in ("CartPole-v1", "Acrobot-v1", "LunarLander-v3")],
)
_ERRORS = np.random.default_rng(0).random(256, np.float32)


def dqn_rates(seeds: list[int]) -> Iterator[Row]:
    """The same work on the same env objects, timed from the first updates on."""
    os.environ["PYTHONPATH"] = str(ROOT / "src")
    for name, (env, frames, width, size, steps, updates, fill, interval) in _SAME_WORK.items():
        own = {
            "batch_size": size,
            "train_freq": steps,
            "gradient_steps": updates,
            "learning_starts": fill,
        }
        own |= {"target_update_interval": interval * steps // updates, "buffer_size": 100_000}
        job = {"env": env, "envs": 1, "dqn": own | {"policy_kwargs": {"net_arch": [width] * 2}}}
        threads = max((1, 2), key=lambda x: sb3(**job, threads=x, frames=fill + 2048, seed=0).rate)
        arguments = (
            *(
                "recipe=none",
                "eval=none",
                "net=mlp",
                f"net={{hidden:[{width},{width}],activation:relu}}",
            ),
            f"dqn={{n_step:1,double:false,dueling:false,target_interval:{interval}}}",
            f"replay={{min_fill:{fill},ratio:{size * updates / steps}}}",
            f"optim={{bs:{size},lr:0.0005,max_grad_norm:10}}",
            *(f"rollout={{num_envs:1,steps:{steps}}}", f"total_timesteps={frames}"),
        )
        pairs = [
            (
                gym(env, *arguments, f"seed={seed}"),
                sb3(**job, threads=threads, frames=frames, seed=seed),
            )
            for seed in seeds
        ]
        yield rate_row(f"DQN, {name}", pairs, partial(_rate_from, fill + 1000))


def off_policy_scores(seeds: list[int]) -> Iterator[Row]:
    """The final policy of each recipe, on five seeds from the first on."""
    for algo, env in _SCORED:
        figure = "eval/foods" if env == "snake" else "eval/return"
        own = ["env=snake"] if env == "snake" else [f"env.id={env}", "env=gymnasium"]
        own += [f"algo={algo}", "device=cpu", "eval.interval=null", "eval.final_video=false"]
        runs = [ours(*own, f"seed={seeds[0] + i}") for i in range(5)]
        scores = ", ".join(f"{run.summary[figure]:.1f}" for run in runs)
        yield f"{algo}, {env}, {figure}", scores, "", ""
        yield f"{algo}, {env}, whole process, s", spread([x.seconds for x in runs], ".0f"), "", ""


def search_gain(seeds: list[int]) -> Iterator[Row]:
    """MuZero on a small Snake board, acting with search and with its policy head alone."""
    job = "env=snake", "env.kwargs.grid_size=6", "algo=muzero", "eval=none"
    for seed in seeds:
        with tempfile.TemporaryDirectory() as run:
            trained(run, *job, f"seed={seed}")
            cells = []
            for own in ((), ("simulations=0",)):
                scores = evaluated(f"checkpoint={run}", "episodes=16000", *own)
                cells.append(with_interval(scores, "return", ".1f"))
        yield f"MuZero on Snake, seed {seed}: search, and the policy head", *cells, ""


def _rate_from(step: int, run: Result) -> float:
    return run.rate_after(1 + sum(line["step"] < step for line in run.lines))


def replay_costs(_seeds: list[int]) -> Iterator[Row]:
    """Drawing, gathering and reprioritising 256 frames of Snake's rays, beside the whole update.

    The sizes take turns, so that a drift in the machine's speed meets both.
    """
    sizes = 100_000, 1_000_000
    job = "env=snake net=mlp net.hidden=[256,256] optim.bs=256 algo=dqn total_timesteps=1e7"
    job += " rollout={num_envs:2500,steps:8} replay.prioritised=true"
    jobs = [[*job.split(), f"replay={{capacity:{x},min_fill:{x}}}"] for x in sizes]
    with learners_for(*jobs) as learners:
        parts: list[Callable[[], None]] = []
        for learner, size in zip(learners, sizes, strict=True):
            while learner.steps < size:
                learner.step(1.0)
            parts += partial(_batch, learner.replay, count()), partial(learner.update, 0.1, 0.4)
        times = np.median([[_seconds(x, 40) for x in parts] for _ in range(9)], 0)
    for size, own in zip(sizes, times.reshape(2, 2), strict=True):
        batch, update = (f"{1e6 * x:,.0f}" for x in own)
        yield f"A batch from {size:,} frames and its update, microseconds", batch, update, ""


def _batch(replay: Any, keys: Iterator[int]) -> None:
    slots, _ = replay.draw(np.uint64(next(keys)), 256, 0.4)
    replay.frames(slots), replay.frames(replay.window(slots, 3, 0.99).ahead)
    replay.prioritise(slots, _ERRORS)


def search_rates(_seeds: list[int]) -> Iterator[Row]:
    """Gumbel search with 32 simulations through the default model, with 4 actions.

    Both sides have both cores. As in a rollout, we share 128 trees or more between them.
    """
    import torch

    from agents.compute import Compute
    from agents.muzero.config import MuZeroConfig
    from agents.muzero.model import Model
    from agents.muzero.policy import SearchPolicy
    from agents.nets.config import NetConfig
    from agents.search.config import SearchConfig
    from agents.search.searches import Root, search
    from agents.team import Team
    from envs.snake.views import RAY_SPACES
    from envs.streams import keys_for
    from envs.vector import even_slices

    torch.set_num_threads(1)
    model, rng = Model(RAY_SPACES, NetConfig(kind="mlp"), MuZeroConfig()), np.random.default_rng(0)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    step, team = SearchPolicy(model, Compute()).step_function(), Team(2)
    for trees in (16, 256):
        root = Root(*[rng.random((trees, *x), np.float32) for x in ((64,), (4,), ())])
        keys, config = keys_for(0, "", trees), SearchConfig(simulations=32)
        parts = even_slices(trees, 1 + (trees >= 128))
        searches = [
            partial(search, config, Root(*[x[own] for x in root[:3]]), step, keys[own])
            for own in parts
        ]
        own = _seconds(partial(team.map, operator.call, searches), 20)
        command = PEER_PYTHON, PEERS / "mctx_search.py", str(trees)
        peer = float(subprocess.check_output(command))
        rates = [f"{32 * trees / x:,.0f}" for x in (own, peer)]
        yield f"Simulations/s with {trees} trees", *rates, f"{peer / own:.2f}"


def _seconds(function: Callable[[], object], calls: int) -> float:
    return statistics.median(timeit.repeat(function, number=calls, repeat=5)) / calls


BENCHMARKS = (dqn_rates, off_policy_scores, search_gain, replay_costs, search_rates)
