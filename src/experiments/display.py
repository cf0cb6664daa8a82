"""What a run shows in the terminal: a live panel, or plain lines when the output is piped."""

import math
import time
from collections import Counter
from collections.abc import Mapping
from datetime import timedelta
from typing import Self

import numpy as np
from rich.console import Console, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from agents.learner import Metrics
from experiments.wording import figures, printable_lines

_BARS, _TREND_WIDTH = "▁▂▃▄▅▆▇█", 40
_LIVE_SECONDS, _PLAIN_SECONDS = 0.25, 5.0  # between refreshes
_HEALTH = (
    "loss/clone",
    "loss/holdout",
    "loss/td",
    "dqn/q",
    "dqn/epsilon",
    "loss/reward",
    "muzero/error",
    "loss/entropy",
    "grpo/equal_groups",
    "ppo/kl",
    "ppo/clip_fraction",
    "ppo/explained_variance",
)


class Display:
    """Draws only when it is given news, so it needs no thread."""

    def __init__(
        self, console: Console | None = None, *, quiet: bool = False, unit: str = "frames"
    ) -> None:
        self._unit = unit
        self.console = console or Console(markup=False, emoji=False, highlight=False, quiet=quiet)
        self._live = Live(console=self.console, auto_refresh=False)
        self._is_live = self.console.is_terminal and not self.console.is_dumb_terminal
        self._latest: Metrics = {}
        self._returns: list[float] = []
        self._spent: Counter[str] = Counter()
        self._done, self._shown_at = 0.0, -math.inf

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def facts(self, title: str, facts: Mapping[str, object]) -> None:
        """Show a banner or a result."""
        if self._is_live:
            self._live.stop()
            rows = {name: _text(str(value)) for name, value in facts.items()}
            self.console.print(_panel(title, rows))
        else:
            self.say(
                "\n".join([title, *[f"  {name:<20} {value}" for name, value in facts.items()]])
            )

    def say(self, message: str) -> None:
        """Show a line of text as it is."""
        self.console.print(_text(message), soft_wrap=True)

    def update(self, metrics: Metrics, done: float) -> None:
        """Take in an update's metrics, and the share of the run that is now done."""
        self._latest |= metrics
        self._spent.update({k[5:]: v for k, v in metrics.items() if k.startswith("time/")})
        if "episode/return" in metrics:
            self._returns.append(metrics["episode/return"])
        if len(self._returns) > 100_000:
            self._returns = self._returns[::2]
        self._done, now = done, time.monotonic()
        is_news = done >= 1 or "eval/return" in metrics
        if is_news or now - self._shown_at >= (_LIVE_SECONDS if self._is_live else _PLAIN_SECONDS):
            self._shown_at = now
            if self._is_live:
                self._live.update(self._status())
                self._live.start()
                self._live.refresh()
            else:
                scores = f"  eval: {figures(metrics, 'eval/')}" if "eval/return" in metrics else ""
                own = figures(self._latest, "episode/") or figures(self._latest, "loss/")
                self.say(f"{self._progress()}  {own}{scores}")

    def _progress(self) -> str:
        step, seconds = int(self._latest["step"]), self._latest["seconds"]
        left = timedelta(seconds=round(seconds * (1 - self._done) / max(self._done, 1e-9)))
        rate, unit = self._latest["frames_per_second"], self._unit
        speed = f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"
        return f"{self._done:4.0%}  {step:,} {unit}  {speed} {unit}/s  {left} left"

    def _status(self) -> Panel:
        total = sum(self._spent.values())
        health = {
            name.split("/")[1]: self._latest[name] for name in _HEALTH if name in self._latest
        }
        rows = {
            "episode": figures(self._latest, "episode/"),
            "return trend": sparkline(self._returns),
            "evaluation": figures(self._latest, "eval/"),
            "health": figures(health, ""),
            "time spent": ", ".join(f"{name} {s / total:.0%}" for name, s in self._spent.items()),
        }
        bar = ProgressBar(total=1, completed=self._done, width=_TREND_WIDTH)
        texts = {name: _text(row) for name, row in rows.items() if row}
        return _panel("training", {"progress": Text(self._progress().strip()), "": bar, **texts})


def sparkline(values: list[float]) -> str:
    """The course of a whole series, as a line of bars."""
    if not values:
        return ""
    means = np.array([run.mean() for run in np.array_split(values, min(len(values), _TREND_WIDTH))])
    heights = (means - means.min()) / (np.ptp(means) or 1) * (len(_BARS) - 1)
    return "".join(_BARS[round(height)] for height in heights)


def _text(words: str, style: str = "") -> Text:
    """Envs name their own figures, and saved files their own settings."""
    return Text(printable_lines(words), style, overflow="fold")


def _panel(title: str, rows: Mapping[str, RenderableType]) -> Panel:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="cyan", no_wrap=True)
    for name, row in rows.items():
        table.add_row(_text(name), row)
    return Panel(table, title=_text(title, "bold"), title_align="left", border_style="dim")
