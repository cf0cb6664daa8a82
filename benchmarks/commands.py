"""Whole-process seconds of the commands around training, at a usual size and at ten times that."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path
from timeit import repeat

from benchmarks.runs import Row

_TRAIN = "train env=multi_snake device=cpu eval=none rollout={num_envs:32,steps:8} optim.bs=256"
_NEW, _NUMBERS = "hydra.run.dir=NEW", count()
# Name: the command with SIZE in it, and its two sizes. NEW stands for a name that is not taken.
_CASES = {
    "evaluate, episodes": ("evaluate checkpoint=32 episodes=SIZE", 1000, 10_000),
    "evaluate with a capture, episodes": (
        "evaluate checkpoint=32 episodes=SIZE capture=NEW", 1000, 10_000
    ),
    "play to a GIF, side of the board": (
        "play baseline=greedy env=snake env.kwargs.grid_size=SIZE out=NEW.gif", 20, 64
    ),
    "export, width": ("export checkpoint=SIZE out=NEW.onnx", 32, 320),
    "resume, width": ("train resume=SIZE", 32, 320),
    "clone for an epoch, episodes": (
        f"train env=multi_snake eval=none clone={{capture:demo-SIZE,epochs:1}} {_NEW}", 300, 3000
    ),
}  # fmt: skip


def _run(folder: str, command: str) -> None:
    module, *arguments = command.replace("NEW", f"new-{next(_NUMBERS)}").split()
    whole = [sys.executable, "-m", f"experiments.{module}", *arguments]
    subprocess.run(whole, cwd=folder, check=True, stdout=subprocess.DEVNULL)


def _seconds(folder: str, command: str) -> str:
    return f"{min(repeat(partial(_run, folder, command), number=1, repeat=2)):.1f}"


def commands(_seeds: list[int]) -> Iterator[Row]:
    """The better of two times each. `convert` needs rogue-net's checkpoints in ENNEAD_TEST_DATA."""
    floor = partial(subprocess.run, [sys.executable, "-c", "import torch, numba"], check=True)
    yield "Importing torch and Numba", f"{min(repeat(floor, number=1, repeat=2)):.1f}", "", ""
    with tempfile.TemporaryDirectory() as folder:
        for width in (32, 320):
            _run(folder, f"{_TRAIN} total_timesteps=512 net.d_model={width} hydra.run.dir={width}")
        for size in (300, 3000):
            player = "baseline=greedy env=multi_snake"
            _run(folder, f"evaluate {player} episodes={size} capture=demo-{size}")
        for name, (command, *sizes) in _CASES.items():
            times = [_seconds(folder, command.replace("SIZE", str(size))) for size in sizes]
            yield f"{name}, {sizes[0]} and {sizes[1]}", *times, ""
        if data := os.getenv("ENNEAD_TEST_DATA"):
            Path(folder, "old").symlink_to(Path(data, "roguenet-checkpoints").resolve())
            sources = "simple", "pve-relpos-16m"
            times = [_seconds(folder, f"convert source=old/{x} out=NEW") for x in sources]
            yield f"convert, {' and '.join(sources)}", *times, ""


BENCHMARKS = (commands,)
