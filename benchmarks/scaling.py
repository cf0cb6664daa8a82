"""`python -m benchmarks.scaling`: time and memory of one pass forward and back, by frame size."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import torch

from agents.compute import Compute
from agents.nets.actor_critic import ActorCritic
from agents.nets.config import NetConfig, RelposConfig
from benchmarks.runs import show
from envs.batch import Batch, Choice, Entities, leading
from envs.spaces import Categorical, Spaces

SPACES = Spaces(entities={"Thing": ("x", "y")}, actions={"move": Categorical(("a", "b"))})
GRID = NetConfig(relpos_encoding=RelposConfig(extent=[10, 10], position_features=["x", "y"]))
POOLING = NetConfig(pooling="meanmax")
CASES = {
    "attention, 500 frames of 8": (GRID, [8] * 500),
    "attention, 1 frame of 1,000": (GRID, [1000]),
    "attention, both together": (GRID, [8] * 500 + [1000]),
    **{f"pooling, 8 frames of {n:,}": (POOLING, [n] * 8) for n in (1000, 3000, 10_000)},
}


def cost(config: NetConfig, counts: list[int]) -> tuple[str, str]:
    """The best of five times, and how far the process's peak memory rose. One core."""
    torch.set_num_threads(1)
    network, compute = ActorCritic(SPACES, config), Compute()

    def once(counts: list[int]) -> float:
        features = np.random.default_rng(0).uniform(0, 30, (sum(counts), 2)).astype(np.float32)
        entities = Entities(np.array(counts), features, np.zeros(sum(counts), np.int64))
        choices = {"move": Choice(leading(len(counts)))}
        batch, started = Batch(entities, features[: len(counts), :0], choices), time.perf_counter()
        network(compute.upload(network.prepare(batch)[0]), compute).value.sum().backward()
        return time.perf_counter() - started

    once([2, 2])
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds = min(once(counts) for _ in range(5))
    return (
        f"{seconds * 1e3:.0f}",
        f"{(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024:.0f}",
    )


if __name__ == "__main__":
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = [(name, *pool.submit(cost, *case).result()) for name, case in CASES.items()]
    show(("Batch", "ms", "MiB"), rows)
