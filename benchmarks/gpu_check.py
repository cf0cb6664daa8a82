"""`make gpu-check`: the tests, the timings and the main job on CUDA. It needs no network."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator

import torch

from benchmarks.runs import ROOT, ours, show

MULTI_SNAKE = (
    "env=multi_snake recipe=none rollout=gpu optim.lr=0.005 ppo.ent_coef=0.02 ppo.gamma=0.97"
)
GRID = "net.relpos_encoding={extent:[10,10],position_features:[x,y],per_entity_values:true}"
FAST = ("fused_kernels=true", "cuda_graphs=true")
_UPDATES, _WARM_UP = 80, 20


def tests() -> tuple[bool, str]:
    """Kernels against their twins, graphs against eager calls, resuming, each algorithm."""
    workers = str(min(os.cpu_count() or 1, 8))
    command = [sys.executable, "-m", "pytest", "-q", "-n", workers, "-m", "gpu or triton"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if result.returncode:
        print(result.stdout, result.stderr)
    return result.returncode == 0, result.stdout.strip().splitlines()[-1]


def timings() -> Iterator[tuple[str, str]]:
    """MultiSnake with 2,048 envs by 64 steps, batches of 16,384 and 3 epochs; then Snake."""

    def rate(*overrides: str, updates: int = _UPDATES) -> float:
        budget = f"total_timesteps={updates * 2048 * 64}"
        return ours(
            *MULTI_SNAKE.split(), "device=cuda", "eval=none", budget, *overrides
        ).rate_after(_WARM_UP)

    yield "MultiSnake, one layer", f"{rate('net.n_layer=1', *FAST):,.0f} frames/s"
    fused = rate(GRID, *FAST)
    yield "MultiSnake, two layers and grid positions", f"{fused:,.0f} frames/s"
    plain = rate(GRID, "fused_kernels=false", "cuda_graphs=false", updates=_WARM_UP + 6)
    yield "The same with the plain twin", f"{plain:,.0f} frames/s, {fused / plain:.1f} times slower"
    run = ours("env=snake", "net=roguenet", "device=cuda", "seed=21", *FAST)
    foods = run.summary["eval/foods"]
    yield "The main job", f"{foods:.1f} foods, {run.rate:,.0f} frames/s, {run.seconds:.0f} s in all"


def main() -> None:
    """Check, and end with one table."""
    if not torch.cuda.is_available():
        sys.exit(f"No CUDA GPU: torch {torch.__version__} finds none, so nothing was checked.")
    started = time.perf_counter()
    passed, outcome = tests()
    rows = [
        ("GPU", f"{torch.cuda.get_device_name()}, torch {torch.__version__}"),
        ("Tests", outcome),
    ]
    rows += timings() if passed else []
    show(("Check", "Result"), [*rows, ("Time", f"{time.perf_counter() - started:.0f} s")])
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
