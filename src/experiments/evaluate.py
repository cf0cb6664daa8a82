"""Scores a saved policy, or a scripted baseline, on fresh episodes.

    python -m experiments.evaluate checkpoint=RUN episodes=100 out=result.json
    python -m experiments.evaluate baseline=greedy env=snake capture=demo

episodes    how many to play (100)
num_envs    episodes played at once
out         a JSON file for the scores
video       a GIF file for the first episode
capture     a new folder to record frames in; see also capture_samples (200,000),
            capture_logits (false) and capture_samples_subsample (1)
"""

from dataclasses import dataclass
from pathlib import Path

from envs.errors import require
from experiments.command import out_path, plain_errors, settings_from_arguments
from experiments.config.schema import EvalConfig
from experiments.folder import INDEX_FILE, JOB_FILE, SUMMARY_FILE, run_around, write_json
from experiments.playing import USAGE, Playing


@dataclass(kw_only=True)
class Request(Playing):
    """The command's settings."""

    episodes: int = EvalConfig.episodes
    num_envs: int | None = None
    out: str | None = None
    video: str | None = None
    capture: str | None = None
    capture_samples: int = 200_000
    capture_logits: bool = False
    capture_samples_subsample: int = 1


def evaluate(request: Request) -> None:
    """Play, show the scores and write them."""
    video, out = out_path(request.video, "video", ".gif"), out_path(request.out, "out", ".json")
    if out and out.exists() and run_around(out):
        is_own = out.name in (SUMMARY_FILE, JOB_FILE) or (out.parent / INDEX_FILE).exists()
        require(not is_own, f"{out} belongs to a run: choose another out=")
    capture = Path(request.capture).expanduser() if request.capture else None
    require(
        not (capture and capture.exists()), f"{capture} already exists: choose another capture="
    )
    names = ["episodes", "num_envs"]
    for name in ("capture_samples", "capture_logits", "capture_samples_subsample"):
        require(
            capture or getattr(request, name) == getattr(Request, name), f"{name} needs capture="
        )
        names += [name] * bool(capture)
    settings = {name: getattr(request, name) for name in names}
    stream = "capture" if capture else "evaluate command"  # or a clone would meet its lessons again
    with request.evaluator(capture_videos=bool(video), **settings) as evaluator:
        scores = evaluator.evaluate(request.job(stream, video, capture))
    from experiments.display import Display
    from experiments.wording import worded

    shown = worded(scores)
    if capture:
        from envs.captures import Capture

        size = Capture(capture).size if capture.exists() else 0
        limit = ", which is all that capture_samples allows" * (size == request.capture_samples)
        shown["captured"] = f"{size:,} frames{limit}"
    Display().facts(request.checkpoint or str(request.baseline), shown)
    if out:
        write_json(out, scores)


if __name__ == "__main__":
    with plain_errors():
        evaluate(settings_from_arguments(Request, __doc__ + USAGE))
