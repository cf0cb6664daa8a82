"""How the time of a frame grows when one size of a job is ten times the usual."""

from collections.abc import Iterator
from functools import partial
from timeit import repeat

from benchmarks.runs import Row, learners_for

_BRIEF = "rollout={num_envs:32,steps:8} optim.bs=256 total_timesteps=1e8"
_POOLING = "env=cherry_pick net=roguenet_pooling"
_REPLAY = "env=snake replay={min_fill:1024,ratio:2} algo="
# Name: the job, the key with its two values, and by how much the arithmetic of a frame may grow.
_CASES = {
    "Snake, cells": ("env=snake", "env.kwargs.grid_size", 20, 64, 1),
    "Snake with rays, cells": ("env=snake net=mlp", "env.kwargs.grid_size", 20, 64, 3),
    "Snake with the CNN, cells": ("env=snake net=cnn", "env.kwargs.grid_size", 20, 64, 10),
    "MultiSnake, cells": ("env=multi_snake", "env.kwargs.board_size", 10, 32, 1),
    "CherryPick, entities": ("env=cherry_pick", "env.kwargs.num_cherries", 32, 320, 100),
    "With pooling, entities": (_POOLING, "env.kwargs.num_cherries", 32, 320, 10),
    "Minefield, mines": ("env=minefield", "env.kwargs.max_mines", 10, 100, 100),
    "PickMatchingBalls, balls": ("env=pick_matching_balls", "env.kwargs.max_balls", 32, 320, 100),
    "Allocation, nodes": ("env=gpu_cpu_allocation", "env.kwargs.nodes", 5, 50, 100),
    "Thermal, nodes": ("env=thermal_management", "env.kwargs.nodes", 5, 50, 100),
    "Fragmentation, nodes": ("env=heuristic_fragmentation", "env.kwargs.nodes", 10, 100, 100),
    "RogueNet, width": ("env=multi_snake", "net.d_model", 32, 320, 100),
    "RogueNet, layers": ("env=multi_snake net.readout=tokens", "net.n_layer", 2, 20, 10),
    "RogueNet, heads": ("env=multi_snake net.d_model=80", "net.n_head", 2, 20, 1),
    "RogueNet, buckets": ("env=multi_snake", "net.relpos_encoding.extent", [10, 10], [32, 32], 1),
    "MLP, width": ("env=snake net=mlp", "net.hidden", [64, 64], [640, 640], 100),
    "PPO, envs": ("env=multi_snake", "rollout.num_envs", 256, 2560, 1),
    "PPO, steps": ("env=multi_snake", "rollout.steps", 32, 320, 1),
    "PPO, batch": ("env=multi_snake rollout.num_envs=1280", "optim.bs", 1024, 10240, 1),
    "Gymnasium, envs": ("env=gymnasium env.id=CartPole-v1", "rollout.num_envs", 32, 320, 1),
    "DQN, steps of a return": (f"{_REPLAY}dqn", "dqn.n_step", 3, 30, 1),
    "MuZero, simulations": (f"{_REPLAY}muzero", "muzero.search.simulations", 32, 320, 10),
    "MuZero, unrolling": (f"{_REPLAY}muzero", "muzero.unroll_steps", 5, 50, 10),
}  # fmt: skip


def sizes(seeds: list[int]) -> Iterator[Row]:
    """Microseconds a frame on one core, acting and learning, at the best of three updates."""
    for name, (job, key, *values, allowed) in _CASES.items():
        common = *_BRIEF.split(), *job.split(), f"seed={seeds[0]}"
        with learners_for(*[[*common, f"{key}={x}"] for x in values]) as learners:
            times = []
            for learner in learners:
                learner.step(1.0)
                done = learner.steps
                seconds = repeat(partial(learner.step, 1.0), number=1, repeat=3)
                times.append(1e6 * min(seconds) * 3 / (learner.steps - done))
        growth = f"{times[1] / times[0]:.1f} of {allowed}"
        yield f"{name}, {values[0]} and {values[1]}", *[f"{x:,.0f}" for x in times], growth


BENCHMARKS = (sizes,)
