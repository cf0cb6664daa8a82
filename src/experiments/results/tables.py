"""Runs as tables, for notebooks and spreadsheets."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from envs.errors import UserError
from experiments.results.groups import as_text, compare, only_differences
from experiments.results.runs import Record, find_runs


def load_runs(path: str | os.PathLike[str], *, updates: bool = False) -> pd.DataFrame:
    """A row for each run under a folder, whether it finished or not.

    The columns are `run`, `status`, `problem`, `setting` (a report's label), `seed`, the other keys
    that differ among the runs, and the figures of the summary.

    Args:
        updates: give a row for each update, with the figures of `metrics.jsonl` instead.
    """
    runs = find_runs(Path(path).expanduser())
    if not updates:
        return run_table(runs)
    lines = {run.name: _updates(run) for run in runs}
    figures = pd.concat(lines.values(), ignore_index=True)
    about = _about(runs)
    about = about.astype(dict.fromkeys(about.select_dtypes(exclude="number"), "category"))
    repeated = about.loc[about.index.repeat([len(x) for x in lines.values()])]
    return pd.concat([repeated.reset_index(drop=True), figures], axis=1)


def run_table(runs: Sequence[Record]) -> pd.DataFrame:
    """See `load_runs`."""
    return pd.concat([_about(runs), pd.DataFrame([run.summary for run in runs])], axis=1)


def as_csv(table: pd.DataFrame) -> bytes:
    """For spreadsheets, which would take some text for a formula unless a quote comes first."""

    def as_seen(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip()[:1] in tuple("=+-@") else cell

    return bytes(
        table.map(as_seen)
        .rename(columns=as_seen)
        .to_csv(index=False)
        .encode("utf-8-sig", "replace")
    )


def _about(runs: Sequence[Record]) -> pd.DataFrame:
    groups = [group for own in compare(runs, "step", maximise=True) for group in own.groups]
    labels = {run.name: group.label for group in groups for run in group.runs}
    readable = [run for run in runs if run.settings]
    varied = dict(
        zip(
            [x.name for x in readable],
            only_differences([x.settings for x in readable]),
            strict=True,
        )
    )
    return pd.DataFrame(
        {
            "run": run.name,
            "status": run.status,
            "problem": run.problem,
            "setting": labels.get(run.name),
            "seed": run.settings.get("seed"),
        }
        | {
            k: as_text(x) if isinstance(x, list | dict) else x
            for k, x in varied.get(run.name, {}).items()
        }
        for run in runs
    )


def _updates(run: Record) -> pd.DataFrame:
    try:
        return pd.DataFrame(msgspec.json.Decoder(dict[str, float]).decode_lines(run.logged()))
    except msgspec.DecodeError as error:
        raise UserError(f"the metrics of {run.folder} cannot be read: {error}") from None
