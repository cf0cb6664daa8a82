"""`make bench`: Ennead and its peers in turn, on the same cores. Run nothing else meanwhile."""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import torch

from benchmarks import chess_scores, cloud, commands, costs, many_runs, off_policy, own_envs, sizes
from benchmarks.runs import (
    ENN_PYTHON,
    PEER_PYTHON,
    PEERS,
    ROOT,
    Result,
    Row,
    evaluated,
    measure,
    ours,
    rate_row,
    show,
    spread,
    train_command,
    trained,
    with_interval,
)
from benchmarks.works import MULTI_SNAKE, TASKS, Work
from envs.registry import BUILT_IN


def enn_trainer(work: Work, threads: int, *overrides: str) -> Result:
    """Run the peer."""
    with tempfile.NamedTemporaryFile("w", suffix=".ron") as config:
        print(work.ron(), file=config, flush=True)
        command = [ENN_PYTHON, str(PEERS / "enn.py"), f"--config={config.name}", "cuda=false"]
        result = measure([*command, *overrides], {"OMP_NUM_THREADS": str(threads)})
    print(
        f"  enn-trainer {threads} thread(s) {' '.join(overrides)}: {result.rate:,.0f} frames/s",
        flush=True,
    )
    return result


def same_work(work: Work, seeds: list[int], *variants: str) -> list[tuple[Result, ...]]:
    """For each seed, our run, the peer's, then ours with each further override.

    The peer's threads, processes and micro_bs are tuned first.
    """

    @cache
    def theirs(setting: tuple[Any, ...], seed: int, frames: int) -> Result:
        return enn_trainer(work, *setting, f"seed={seed}", f"total_timesteps={frames}")

    def fastest(frames: int, *settings: tuple[Any, ...]) -> tuple[Any, ...]:
        return max(settings, key=lambda setting: theirs(setting, seeds[0], frames).rate)

    best = fastest(work.trial_frames, (2, "rollout.processes=1"), (2, "rollout.processes=2"))
    best = fastest(work.trial_frames, best, (*best, "optim.micro_bs=256"))
    best = fastest(work.frames, best, (1, *best[1:]))  # threads gain more once frames have grown

    def own(seed: int, frames: int, *overrides: str) -> Result:
        return ours(*work.overrides(), *overrides, f"total_timesteps={frames}", f"seed={seed}")

    for overrides in ((), *[(x,) for x in variants]):
        own(0, work.trial_frames, *overrides)  # fills Numba's cache
    return [
        (
            own(x, work.frames),
            theirs(best, x, work.frames),
            *[own(x, work.frames, y) for y in variants],
        )
        for x in seeds
    ]


def multi_snake(seeds: list[int]) -> Iterator[Row]:
    """MultiSnake beside enn-trainer: the same work, then our own recipe."""
    pairs = same_work(MULTI_SNAKE, seeds)
    yield rate_row("MultiSnake, same work", pairs, lambda run: run.rate)
    runs = [ours("env=multi_snake", "device=cpu", f"seed={seed}") for seed in seeds]
    times = [[run.seconds_to(0.98) for run in side] for side in (runs, [peer for _, peer in pairs])]
    ratios = [theirs / own for own, theirs in zip(*times, strict=True)]
    yield (
        "MultiSnake, training s to 0.98",
        *[spread(x, ".1f") for x in times],
        spread(ratios, ".1f"),
    )
    yield (
        "MultiSnake, final return",
        spread([r.summary["eval/return"] for r in runs], ".4f"),
        "",
        "",
    )
    yield "MultiSnake, whole process, s", spread([run.seconds for run in runs], ".0f"), "", ""


def python_snake(seeds: list[int]) -> Iterator[Row]:
    """The same work as enn-trainer, with both playing entity-gym's own MultiSnake class."""
    work = MULTI_SNAKE._replace(
        our_env="entity_gym env.id=entity_gym.examples:MultiSnake", frames=196_608
    )
    yield rate_row("MultiSnake in Python", same_work(work, seeds), lambda run: run.rate)


def snake(seeds: list[int]) -> Iterator[Row]:
    """The main job beside Stable-Baselines3's recipe, which runs on the first seed."""
    command = [PEER_PYTHON, str(PEERS / "sb3_snake.py")]
    measure([*command, "1", "0"], {"PYTHONPATH": str(ROOT / "src")})  # compiles its env
    peer = measure([*command, "1000000", str(seeds[0])], {"PYTHONPATH": str(ROOT / "src")})
    runs = [ours("env=snake", "net=roguenet", "device=cpu", f"seed={seed}") for seed in seeds]
    figures: list[tuple[str, Callable[[Result], float], str]] = [
        ("foods", lambda run: run.summary["eval/foods"], ".1f"),
        ("whole process, s", lambda run: run.seconds, ".0f"),
        ("peak memory, GB", lambda run: max(run.memory) / 1e9, ".2f"),
    ]
    for name, figure, form in figures:
        yield f"Snake, {name}", spread(map(figure, runs), form), format(figure(peer), form), ""
    yield (
        "Snake, steps per food",
        spread([r.summary["eval/steps_per_food"] for r in runs], ".1f"),
        "",
        "",
    )


def self_play(seeds: list[int]) -> Iterator[Row]:
    """The duelling snake, on the first seed, against the greedy script and its first checkpoint."""
    with tempfile.TemporaryDirectory() as run:
        own = "env=multi_snake", "recipe=snake_duel", "checkpoint={interval:2e6,keep:null}"
        seconds = trained(run, *own, f"seed={seeds[0]}")["train_seconds"]
        yield "Self-play, training s", f"{seconds:.0f}", "", ""
        early = min(Path(run, "checkpoints").glob("step-*"))
        for name, opponent in {"greedy": "greedy", early.name: early}.items():
            scores = evaluated(f"checkpoint={run}", f"opponent={opponent}", "episodes=4000")
            for outcome in ("win", "loss"):
                yield f"Against {name}, {outcome}", with_interval(scores, outcome, ".3f"), "", ""


def task_rates(seeds: list[int]) -> Iterator[Row]:
    """The same work as enn-trainer on its other tasks. These runs are short, so skip an update."""
    for name, work in TASKS.items():
        halves = "CherryPick" in name and torch.cpu.get_capabilities().get("avx512_bf16")
        runs = same_work(work, seeds, *["precision=bf16"] * bool(halves))
        yield rate_row(f"{name}, same work", [x[:2] for x in runs], lambda run: run.rate_after(1))
        if halves:
            pairs = [(own, peer) for _, peer, own in runs]
            yield rate_row(f"{name}, ours in bfloat16", pairs, lambda run: run.rate_after(1))


def task_scores(seeds: list[int]) -> Iterator[Row]:
    """What each task's recipe scores, and how long it trains."""
    for name in [name for name, path in BUILT_IN.items() if path.startswith("envs.tasks.")]:
        ours(f"env={name}", "device=cpu", "max_train_time=0.01", "eval=none")  # fills Numba's cache
        runs = [ours(f"env={name}", "device=cpu", f"seed={seed}") for seed in seeds]
        seconds = spread([run.summary["train_seconds"] for run in runs], ".1f")
        yield f"{name}, return", spread([run.summary["eval/return"] for run in runs], ".4f"), "", ""
        yield f"{name}, training s", seconds, "", ""


def start_up(_seeds: list[int]) -> Iterator[Row]:
    """Seconds from the command to its answer, five times each."""

    def seconds(*arguments: str) -> float:
        with tempfile.TemporaryDirectory() as folder:
            started = time.perf_counter()
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            with subprocess.Popen(
                train_command(*arguments), cwd=folder, text=True, **pipes
            ) as process:
                any("frames/s" in line for line in process.stdout)
                elapsed = time.perf_counter() - started
                process.kill()
            return elapsed

    cases = {
        "--help": "--help",
        "an unknown key": "optim.lrr=1",
        "an unknown env kwarg": "env.kwargs.grid=1",
        "the main job's first update": "device=cpu",
    }
    for name, argument in cases.items():
        yield f"Start-up to {name}, s", spread([seconds(argument) for _ in range(5)], ".2f"), "", ""


_BUILT_IN = (start_up, multi_snake, snake, self_play, task_rates, task_scores)
BENCHMARKS = {
    f.__name__: f
    for f in (
        *_BUILT_IN,
        python_snake,
        *own_envs.BENCHMARKS,
        *costs.BENCHMARKS,
        *sizes.BENCHMARKS,
        *commands.BENCHMARKS,
        *many_runs.BENCHMARKS,
        *off_policy.BENCHMARKS,
        *cloud.BENCHMARKS,
        *chess_scores.BENCHMARKS,
    )
}


def main() -> None:
    """Run the chosen benchmarks, and end with one table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[21, 22, 23])
    arguments = parser.parse_args()
    for env in ("snake", "multi_snake"):  # fills Numba's cache
        ours(f"env={env}", "device=cpu", "total_timesteps=70000", "eval.steps=5")
    rows = []
    for name in arguments.only:
        for row in BENCHMARKS[name](arguments.seeds):
            print(json.dumps(row), flush=True)
            rows.append(row)
    show(("Median (range)", "Ennead", "Peer", "Times faster"), rows)


if __name__ == "__main__":
    main()
