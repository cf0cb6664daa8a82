"""Scores a saved policy on fresh episodes.

    python -m experiments.evaluate checkpoint=RUN episodes=100 out=result.json

checkpoint  a run folder, for its latest checkpoint, or a checkpoint folder
episodes    how many to play (100)
steps       cuts an episode short (100,000)
greedy      take the likeliest action (true) or a draw (false)
seed        names the episodes, which are never those of a training run (1)
num_envs    episodes played at once
device      cpu, cuda or auto (cpu)
out         a JSON file for the scores
video       a GIF file for the first episode
env.kwargs  changes to the env that it was trained on, such as env.kwargs.grid_size=30
"""

from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envs.config import EnvConfig
from envs.errors import require
from envs.settings import build
from experiments.command import plain_errors, settings_from_arguments
from experiments.config.schema import EvalConfig, TrainConfig
from experiments.folder import find_checkpoint, write_json


@dataclass(kw_only=True)
class Request:
    """The command's settings."""

    checkpoint: str
    episodes: int = EvalConfig.episodes
    steps: int = EvalConfig.steps
    greedy: bool = EvalConfig.greedy
    num_envs: int | None = None
    seed: int = 1
    device: str = "cpu"
    out: str | None = None
    video: str | None = None
    env: dict[str, Any] = field(default_factory=dict)


def evaluate(request: Request) -> None:
    """Play, show the scores and write them."""
    names = ("episodes", "steps", "greedy", "num_envs")
    settings = EvalConfig(
        **{name: getattr(request, name) for name in names}, capture_videos=bool(request.video)
    )
    config = TrainConfig(seed=request.seed, device=request.device)
    folder = find_checkpoint(request.checkpoint)
    video, out = (Path(x).expanduser() if x else None for x in (request.video, request.out))
    require(not video or video.suffix.lower() == ".gif", "video must name a .gif file")
    require(not (out and out.is_dir()), f"out must name a file, and {out} is a folder")

    # Only now, so that a mistake above does not wait for torch.
    from agents.replicas import on_all_cores
    from envs.factory import EnvFactory
    from experiments import checkpoint, hardware
    from experiments.display import Display, number
    from experiments.evaluation import Evaluator

    saved = checkpoint.read_facts(folder).get("env")
    require(
        (saved or {}).get("id") or "id" in request.env, "this checkpoint names no env: add env.id="
    )
    trained_on = build(EnvConfig, saved or {}, "the checkpoint's env")
    env = build(EnvConfig, trained_on.changed(request.env), "env")
    device, cores = hardware.choose_device(config.device), hardware.cores()
    factory = EnvFactory(env, seed=config.seed)
    processes = factory.processes("auto", min(settings.num_envs or 16, settings.episodes), cores)
    with hardware.computing(config, device, min(cores, 2)) as compute:
        policy = checkpoint.load_policy(folder, compute)
        evaluator = Evaluator(settings, factory, policy, compute, processes)
        with closing(evaluator), on_all_cores(compute, evaluator) as (evaluator,):
            scores = evaluator.evaluate(config.seed, "evaluate command", video)
    Display().facts(str(folder), {name: number(value) for name, value in scores.items()})
    if out:
        write_json(out, scores)


if __name__ == "__main__":
    with plain_errors():
        evaluate(settings_from_arguments(Request, __doc__))
