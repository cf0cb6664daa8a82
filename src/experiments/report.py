"""Compares the runs under a folder on one self-contained page.

    python -m experiments.report runs=DIR out=report.html

runs      a sweep's folder, or any folder with runs somewhere below it
out       the page to write (report.html)
metric    the final figure to rank by (eval/return, or without evaluation episode/return)
maximise  whether higher is better (true)
curve     the figure to follow through training (episode/return)
title     the page's heading (the folder's name)
png       a folder to write the figures to as well
csv       a file for a table with a row for each run
"""

from dataclasses import dataclass
from pathlib import Path

from envs.files import write_atomically
from experiments.command import out_path, plain_errors, settings_from_arguments
from experiments.results.ranking import show_ranking
from experiments.results.runs import USUAL_CURVE, find_runs


@dataclass(kw_only=True)
class Request:
    """The command's settings."""

    runs: str
    out: str = "report.html"
    metric: str = "auto"
    maximise: bool = True
    curve: str = USUAL_CURVE
    title: str | None = None
    png: str | None = None
    csv: str | None = None


def report(request: Request) -> None:
    """Write the page, and show the ranking."""
    out, csv = out_path(request.out, "out", ".html"), out_path(request.csv, "csv", ".csv")
    root = Path(request.runs).expanduser()
    runs, title = find_runs(root), request.title or root.resolve().name
    from experiments.results.page import page

    assert out is not None
    html, pictures = page(
        runs, title=title, metric=request.metric, curve=request.curve, maximise=request.maximise
    )
    write_atomically(out, html.encode(errors="replace"))
    for name, data in pictures.items() if request.png else ():
        write_atomically(Path(str(request.png)).expanduser() / name, data)
    if csv:
        from experiments.results.tables import as_csv, run_table

        write_atomically(csv, as_csv(run_table(runs)))
    show_ranking(runs, request.metric, maximise=request.maximise)
    print(f"Wrote {out}")


if __name__ == "__main__":
    with plain_errors():
        report(settings_from_arguments(Request, __doc__))
