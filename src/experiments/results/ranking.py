"""The table that a sweep ends with."""

from collections.abc import Sequence

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Column, Table

from experiments.intervals import of_mean
from experiments.results.groups import Group, compare
from experiments.results.runs import Record
from experiments.wording import gist, number, printable

_MOST_ROWS = 40


def show_ranking(runs: Sequence[Record], metric: str, *, maximise: bool) -> None:
    """Print each env's settings, best first, and the runs that did not finish."""
    for env, figure, groups in compare(runs, metric, maximise=maximise):
        show_table(
            ("Rank", env, f"Mean {figure}", "95% interval", "Seeds", "Training s"),
            [[str(rank), x.label, *_cells(x)] for rank, x in enumerate(groups[:_MOST_ROWS], 1)],
        )
        if left_out := len(groups[_MOST_ROWS:]):
            print(f"A report has the other {left_out:,} settings.")
    show_problems(runs)


def show_table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print text as it is. Only a terminal's width folds it."""
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = console.width if console.is_terminal else 1000
    table = Table(*[Column(printable(x), overflow="fold") for x in headers], box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(printable, row))
    console.print(table)


def show_problems(runs: Sequence[Record]) -> None:
    """Print a line for each run that did not finish."""
    for run in runs:
        if run.problem:
            print(printable(f"{run.status}: {run.name}: {gist(run.problem)}"))


def mean_and_interval(values: np.ndarray) -> list[str]:
    """Two cells, for a value from each seed."""
    ends = of_mean(values)
    interval = f"{number(ends.low)} to {number(ends.high)}" if ends else "too few seeds"
    return [number(values.mean()), interval]


def _cells(group: Group) -> list[str]:
    count = len(group.scores)
    seeds = str(count) if count == len(group.runs) else f"{count} of {len(group.runs)}"
    if not count:
        return ["none", "", seeds, ""]
    return [*mean_and_interval(group.scores), seeds, f"{group.train_seconds:,.1f}"]
