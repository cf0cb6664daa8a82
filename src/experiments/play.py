"""Shows an episode of a saved policy, or of a scripted baseline, in the terminal or as a GIF.

    python -m experiments.play checkpoint=RUN
    python -m experiments.play baseline=hamiltonian env=snake env.kwargs.grid_size=6 out=game.gif

out         a GIF file, in place of the terminal
fps         steps a second in the terminal (20)
"""

from dataclasses import dataclass

from rich.console import Console

from envs.errors import require, require_within
from experiments.command import out_path, plain_errors, settings_from_arguments
from experiments.playing import USAGE, Playing


@dataclass(kw_only=True)
class Request(Playing):
    """The command's settings."""

    out: str | None = None
    fps: float = 20.0


def play(request: Request) -> None:
    """Play one episode, and say how it went."""
    out = out_path(request.out, "out", ".gif")
    require_within(0.1, 10_000, fps=request.fps)
    require(not out or request.fps == Request.fps, "fps is for the terminal, not for out=")
    from experiments.screen import Screen

    screen = None if out else Screen(Console(), request.fps)
    with request.evaluator(screen, episodes=1, capture_videos=bool(out)) as evaluator:
        scores = evaluator.evaluate(request.job("play command", out))
    from experiments.display import Display
    from experiments.wording import figures

    Display().say(figures({k: x for k, x in scores.items() if k != "eval/episodes"}, "eval/"))


if __name__ == "__main__":
    with plain_errors():
        play(settings_from_arguments(Request, __doc__ + USAGE))
