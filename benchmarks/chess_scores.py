"""GRPO beside TRL, and what both views of chess learn."""

import json
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

import numpy as np

from benchmarks.runs import (
    PEER_PYTHON,
    PEERS,
    ROOT,
    Result,
    Row,
    evaluated,
    measure,
    spread,
    train_command,
    trained,
    with_interval,
)
from envs import Prompt, TextTask
from envs.chess.task import ChessTask

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_GROUPS, _UPDATES, _LENGTH = 2, 2, 32


def prompts(seed: int) -> list[str]:
    """As many chess positions as a timed run needs."""
    rng = np.random.default_rng(seed)
    return [ChessTask().prompt(rng).text for _ in range(_GROUPS * _UPDATES)]


class Wordy(TextTask):
    """Those in order, decoded freely, and scored as the peer's are."""

    def __init__(self, seed: int) -> None:
        self._prompts = cycle(prompts(seed))

    def prompt(self, _rng: np.random.Generator) -> Prompt:
        return Prompt(next(self._prompts))

    def reward(self, _prompt: Prompt, reply: str) -> float:
        return len(reply)


def _ours(size: int, seed: int) -> Result:
    games = _GROUPS * size
    command = train_command(
        *("env=custom", f"env.id={__name__}:Wordy", f"env.kwargs.seed={seed}", "algo=grpo"),
        *(f"net.model={MODEL}", "device=cpu", "eval=none"),
        f"grpo={{num_generations:{size},train_every:{games},total_games:{games * _UPDATES}}}",
        *(f"grpo.max_new_tokens={_LENGTH}", f"optim={{bs:{games},lr:1e-6}}", f"seed={seed}"),
    )
    return measure(command, {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "src")])})


def _peer(size: int, seed: int) -> Result:
    job = {"model": MODEL, "prompts": prompts(seed), "size": size, "seed": seed}
    job |= {"groups": _GROUPS, "updates": _UPDATES, "length": _LENGTH}
    return measure([PEER_PYTHON, str(PEERS / "trl_grpo.py"), json.dumps(job)])


def grpo_rates(seeds: list[int]) -> Iterator[Row]:
    """The same work, after the first update."""
    for size in (4, 8):
        pairs = [(_ours(size, seed), _peer(size, seed)) for seed in seeds]
        rates = np.array([[x.rate_after(1) / size for x in pair] for pair in pairs])
        ratios = spread(rates[:, 0] / rates[:, 1], ".2f")
        yield f"Groups of {size}, groups/s", *[spread(x, ".3f") for x in rates.T], ratios
        memory = np.array([[max(x.memory) / 1e9 for x in pair] for pair in pairs])
        yield f"Groups of {size}, peak GB", *[spread(x, ".2f") for x in memory.T], ""


def grpo_scores(seeds: list[int]) -> Iterator[Row]:
    """Half an hour of GRPO and of its control, side by side on a core each. It uses one seed."""
    common = "env=chess", "algo=grpo", f"net.model={MODEL}", "env.kwargs.coaching=false"
    common += "precision=bf16", "threads=1", "eval=none", f"seed={seeds[0]}"
    long = "max_train_time=1800", "grpo.total_games=1e9"
    jobs = {
        "GRPO": long,
        "Shuffled rewards": (*long, "grpo.shuffle_rewards=true"),
        "The start": ("optim.lr=0", "grpo.total_games=1"),
    }
    with tempfile.TemporaryDirectory() as root, ThreadPoolExecutor(2) as pool:
        runs = {name: tempfile.mkdtemp(dir=root) for name in jobs}
        list(pool.map(lambda name: trained(runs[name], *common, *jobs[name]), jobs))
        yield from language_scores(runs)


def language_scores(runs: dict[str, str]) -> Iterator[Row]:
    """Held-out positions, free decoding, and whole games."""
    for name, run in runs.items():
        scores = evaluated(f"checkpoint={run}", "episodes=400")
        yield f"{name}, move reward", with_interval(scores, "return", ".3f"), "", ""
        free = evaluated(f"checkpoint={run}", "episodes=50", "env.kwargs.free_decoding=true")
        yield f"{name}, legal when free", f"{free['eval/legal']:.0%}", "", ""
    for opponent in ("random", "greedy"):
        games = f"env.kwargs={{group:game,opponent:{opponent}}}"
        scores = evaluated(f"checkpoint={runs['GRPO']}", "episodes=8", games)
        yield f"GRPO, against {opponent}", _results(scores), "", ""


def _results(scores: dict[str, float]) -> str:
    names = "score", "won", "lost", "profit", "hints"
    return ", ".join(f"{name} {scores[f'eval/{name}']:.3g}" for name in names)


def chess_ppo(seeds: list[int]) -> Iterator[Row]:
    """The recipe on one core, without coaching on each seed, and at three fees on the first."""
    jobs = {f"no coaching, seed {x}": ("env.kwargs.coaching=false", f"seed={x}") for x in seeds}
    jobs |= {f"fee {x}": (f"env.kwargs.coaching_fee={x}", f"seed={seeds[0]}") for x in (0, 1, 5)}
    with tempfile.TemporaryDirectory() as root, ThreadPoolExecutor(2) as pool:

        def run(name: str) -> Row:
            (folder := Path(root, name)).mkdir()
            scoring = "eval={episodes:1000,final_video:false}"
            summary = trained(str(folder), "env=chess", "threads=1", scoring, *jobs[name])
            return f"Chess, {name}", _results(summary), f"{summary['train_seconds']:.0f} s", ""

        yield from pool.map(run, jobs)


BENCHMARKS = (grpo_rates, grpo_scores, chess_ppo)
