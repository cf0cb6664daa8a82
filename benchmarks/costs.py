"""What the things around training cost: checkpoints, memory over time, and one action."""

import statistics
import tempfile
import time
from collections.abc import Iterator

import numpy as np

from benchmarks.runs import Row, ours


def one_action(_seeds: list[int]) -> Iterator[Row]:
    """A loaded policy of the main job on one observation, by the length of the snake."""
    import envs
    import experiments

    with tempfile.TemporaryDirectory() as folder:
        settings = ["total_timesteps=16384", "eval=none", "quiet=true", "device=cpu"]
        experiments.fit(experiments.load_config(settings), folder=folder)
        policy, rng = experiments.load_policy(folder), np.random.default_rng(0)
    for length in (3, 60, 200):
        body = rng.integers(-9, 10, (length - 1, 5)).astype(np.float32)
        entities = {"Head": [[0, 0, length, 3]], "Body": body, "Food": [[1, 2], [3, 4]]}
        observation = envs.Observation(entities=entities, asks={"turn": envs.Ask("Head")})
        times = []
        for _ in range(3000):
            started = time.perf_counter()
            policy.act(observation)
            times.append(time.perf_counter() - started)
        yield f"One action at length {length}, ms", f"{statistics.median(times) * 1e3:.2f}", "", ""


def long_run(seeds: list[int]) -> Iterator[Row]:
    """Resident memory in each fifth of a run ten times as long as MultiSnake's recipe."""
    run = ours("env=multi_snake", "device=cpu", "total_timesteps=25e6", f"seed={seeds[0]}")
    fifths = [f"{part.max() / 1e6:,.0f}" for part in np.array_split(run.memory, 5)]
    yield "Peak MB in each fifth of a long run", ", ".join(fifths), "", ""


BENCHMARKS = (one_action, long_run)
