"""Runs a trainer as its own process, and reads what it left."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from rich import box
from rich.console import Console
from rich.table import Table

ROOT = Path(__file__).resolve().parents[1]
PEERS = ROOT / "benchmarks" / "peers"
PEER_PYTHON, ENN_PYTHON = (str(ROOT / f".venv-{x}/bin/python") for x in ("peers", "enn"))
Row = tuple[str, str, str, str]  # what, ours, the peer's, and the ratio
_SCORING_SEED = 77


class Result(NamedTuple):
    """One finished process."""

    seconds: float  # from its start to its exit
    memory: list[int]  # bytes resident in it and its children, so shared pages count twice
    lines: list[dict[str, float]]  # metrics.jsonl
    summary: dict[str, Any]  # summary.json

    @property
    def rate(self) -> float:
        """Frames per second of training."""
        return self.lines[-1]["step"] / self.lines[-1]["seconds"]

    def rate_after(self, updates: int) -> float:
        """The same without the first updates, in which code is loaded or compiled."""
        first, last = self.lines[updates - 1], self.lines[-1]
        return (last["step"] - first["step"]) / (last["seconds"] - first["seconds"])

    def seconds_to(self, target: float, figure: str = "episode/return") -> float:
        """Training time until a figure first reaches `target`, or infinity."""
        reached = (x["seconds"] for x in self.lines if x.get(figure, -1e9) >= target)
        return next(reached, float("inf"))


def measure(command: Sequence[str], environment: Mapping[str, str] | None = None) -> Result:
    """Run a command in an empty folder."""
    with tempfile.TemporaryDirectory() as name:
        folder, memory, started = Path(name), [], time.perf_counter()
        with (folder / "log").open("w") as log:
            settings = {"cwd": folder, "env": {**os.environ, **(environment or {})}}
            process = psutil.Popen(command, stdout=log, stderr=log, **settings)
            while process.poll() is None:
                with suppress(psutil.Error):
                    family = [process, *process.children()]
                    memory.append(sum(member.memory_info().rss for member in family))
                    process.wait(0.5)
        seconds = time.perf_counter() - started
        if process.returncode:
            sys.exit(f"{subprocess.list2cmdline(command)} failed:\n{(folder / 'log').read_text()}")
        lines = [json.loads(x) for path in folder.glob("metrics.jsonl") for x in path.open()]
        summaries = [json.loads(path.read_text()) for path in folder.glob("summary.json")]
        return Result(seconds, memory, lines, summaries[0] if summaries else {})


def train_command(*overrides: str) -> list[str]:
    """Our command line, writing into the current folder."""
    return [sys.executable, "-m", "experiments.train", "hydra.run.dir=.", *overrides]


def ours(*overrides: str) -> Result:
    """Run Ennead."""
    result = measure(train_command(*overrides))
    print(f"  Ennead {overrides[0]} {overrides[-1]}: {result.rate:,.0f} frames/s", flush=True)
    return result


@contextmanager
def learners_for(*jobs: Sequence[str]) -> Iterator[list[Any]]:
    """A learner for each list of overrides, in this process and on one core."""
    import torch

    from envs.factory import EnvFactory
    from experiments import load_config
    from experiments.hardware import computing
    from experiments.learners import make_learner

    configs = [load_config(job) for job in jobs]
    with computing(configs[0], torch.device("cpu"), 1) as compute:
        yield [
            make_learner(x, EnvFactory(x.env).open(x.rollout.num_envs), compute) for x in configs
        ]


def trained(folder: str, *overrides: str) -> dict[str, float]:
    """Train into a folder, and return the summary."""
    subprocess.run(train_command("quiet=true", "device=cpu", *overrides), cwd=folder, check=True)
    summary: dict[str, float] = json.loads(Path(folder, "summary.json").read_text())
    return summary


@cache
def evaluated(*arguments: str) -> dict[str, float]:
    """What `evaluate` writes, and the `seconds` that it took. All calls share their episodes."""
    with tempfile.TemporaryDirectory() as folder:
        out, started = Path(folder, "scores.json"), time.perf_counter()
        command = (
            sys.executable,
            "-m",
            "experiments.evaluate",
            f"seed={_SCORING_SEED}",
            f"out={out}",
        )
        subprocess.run([*command, *arguments], check=True, stdout=subprocess.DEVNULL)
        scores: dict[str, float] = json.loads(out.read_text())
        return scores | {"seconds": time.perf_counter() - started}


def spread(values: Iterable[float], form: str) -> str:
    """The median, and the range if there are several values."""
    values = sorted(values)
    middle = format(statistics.median(values), form)
    return middle if len(values) == 1 else f"{middle} ({values[0]:{form}} to {values[-1]:{form}})"


def with_interval(scores: Mapping[str, float], figure: str, form: str) -> str:
    """A figure of an evaluation, and the ends of its interval."""
    mean, low, high = (scores[f"eval/{figure}{end}"] for end in ("", "_low", "_high"))
    return f"{mean:{form}} ({low:{form}} to {high:{form}})"


def show(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a Markdown table."""
    table = Table(*headers, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*row)
    Console(width=200, markup=False).print(table)


def rate_row(name: str, pairs: Sequence[Sequence[Result]], rate: Callable[[Result], float]) -> Row:
    """Frames per second on the same work."""
    sides = [spread(map(rate, side), ",.0f") for side in zip(*pairs, strict=True)]
    return f"{name}, frames/s", *sides, spread([rate(a) / rate(b) for a, b in pairs], ".2f")
