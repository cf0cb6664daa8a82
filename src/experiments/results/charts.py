"""The figures of a report."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from numpy.typing import NDArray

from experiments.results.groups import Group
from experiments.results.statistics import bootstrap_interval, interquartile_mean
from experiments.wording import printable

Values = NDArray[np.float64]
STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 10,
}
AXES = {"step": "frames", "seconds": "training seconds"}
COLOURED = 10  # settings; the others are grey
_POINTS = 100


class Curve(NamedTuple):
    """One run's figure along one axis."""

    x: Values
    y: Values


def thinned(x: Values, y: Values) -> Curve | None:
    """Means over at most `_POINTS` stretches, or None if the figure was never logged."""
    known = np.isfinite(x) & np.isfinite(y)
    if not (count := int(known.sum())):
        return None
    starts = np.unique(np.arange(_POINTS) * count // _POINTS)
    sizes = np.diff(starts, append=count)
    return Curve(*[np.add.reduceat(values[known], starts) / sizes for values in (x, y)])


def over_seeds(curves: Sequence[Curve]) -> tuple[Values, Values]:
    """[points] and [seeds, points], over the stretch that every seed covers."""
    end = min(curve.x[-1] for curve in curves)
    x = np.linspace(min(max(curve.x[0] for curve in curves), end), end, _POINTS)
    return x, np.array([np.interp(x, *curve) for curve in curves])


def learning_curves(
    groups: Sequence[Group], curves: Sequence[Mapping[str, list[Curve]]], metric: str
) -> Figure:
    """From each group's curves by axis, the interquartile mean in a band that holds all seeds."""
    rows = min(len(groups), COLOURED)
    figure, lines = Figure((11, 4 + 0.11 * rows), layout="constrained"), {}
    for plot, (axis, title) in zip(figure.subplots(1, 2, sharey=True), AXES.items(), strict=True):
        for rank, own in enumerate(curves):
            if own[axis]:
                x, seeds = over_seeds(own[axis])
                dot = "o" if x[0] == x[-1] else ""
                (line,) = plot.plot(
                    x, interquartile_mean(seeds), marker=dot, color=_colour(rank), zorder=-rank
                )
                if rank < COLOURED:
                    plot.fill_between(
                        x,
                        seeds.min(0),
                        seeds.max(0),
                        color=_colour(rank),
                        alpha=0.15,
                        lw=0,
                        zorder=-len(groups),
                    )
                    lines[rank] = line
        plot.xaxis.set_major_formatter(EngFormatter(sep="") if axis == "step" else "{x:g}")
        _finish(plot, title)
    figure.axes[0].set_ylabel(printable(metric))
    labels = [_label(rank, groups[rank]) for rank in lines]
    figure.legend(list(lines.values()), labels, loc="outside lower center", ncols=2, frameon=False)
    return figure


def final_scores(groups: Sequence[Group], metric: str) -> Figure:
    """Each seed as a dot, with the interquartile mean and its interval."""
    figure = Figure((11, 0.9 + 0.3 * len(groups)), layout="constrained")
    plot = figure.subplots()
    for rank, group in enumerate(groups):
        if len(group.scores):
            plot.plot(group.scores, np.full(len(group.scores), rank), ".", color=_colour(rank))
            plot.plot(interquartile_mean(group.scores), rank, "k|", markersize=14)
        if interval := bootstrap_interval(group.scores):
            plot.hlines(rank, *interval, color=_colour(rank), lw=10, alpha=0.3)
    plot.set_yticks(range(len(groups)), [_label(*pair) for pair in enumerate(groups)])
    plot.set_ylim(len(groups) - 0.5, -0.5)
    _finish(plot, printable(metric))
    return figure


def _finish(plot: Axes, title: str) -> None:
    plot.set_xlabel(title)
    plot.grid(alpha=0.2)


def _colour(rank: int) -> str:
    return f"C{rank}" if rank < COLOURED else "#d0d0d0"


def _label(rank: int, group: Group) -> str:
    label = printable(group.label)
    return f"{rank + 1}. {label[:59]}…" if len(label) > 60 else f"{rank + 1}. {label}"
