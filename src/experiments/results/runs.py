"""Run folders as plain data. Reading one imports nothing that it names."""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from envs.errors import require
from experiments.config.overrides import flatten
from experiments.folder import CONFIG_FILE, ERROR_FILE, JOB_FILE, METRICS_FILE, SUMMARY_FILE

Columns = dict[str, NDArray[np.float64]]  # an entry for each update, NaN where it lacks the figure
USUAL_CURVE = "episode/return"  # which a run may lack, such as one of cloning
_LAST_SHARE = 0.1  # of a run, whose mean stands for a figure that the summary lacks


@dataclass(frozen=True)
class Record:
    """One run."""

    folder: Path
    name: str  # its path from the folder that was searched
    status: str  # finished, failed, unfinished or damaged
    problem: str | None  # why it is not finished
    settings: dict[str, Any]  # by dotted key
    summary: dict[str, float]

    def score(self, metric: str) -> float | None:
        """A figure of a finished run: the summary's, or else its mean near the end."""
        if self.status != "finished" or metric in self.summary:
            return self.summary.get(metric)
        try:
            values = self.columns([metric])[metric]
        except (OSError, msgspec.DecodeError):
            return None
        values = values[~np.isnan(values)]
        return (
            float(values[-math.ceil(_LAST_SHARE * len(values)) :].mean()) if len(values) else None
        )

    def columns(self, names: Sequence[str]) -> Columns:
        """Some figures of every update. Skipping the others is several times faster."""
        fields = {f"f{i}": name for i, name in enumerate(dict.fromkeys(names))}
        line = msgspec.defstruct(
            "Line", [(x, float, math.nan) for x in fields], rename=fields, gc=False
        )
        lines = msgspec.json.Decoder(line).decode_lines(self.logged())
        return {
            name: np.array(list(map(attrgetter(x), lines)), float) for x, name in fields.items()
        }

    def logged(self) -> bytes:
        """The whole lines of its metrics. A killed run may have left part of another."""
        file = self.folder / METRICS_FILE
        data = file.read_bytes() if file.exists() else b""
        return data[: data.rfind(b"\n") + 1]


def chosen_metric(metric: str, *, evaluates: bool) -> str:
    """What `auto` stands for."""
    return metric if metric != "auto" else "eval/return" if evaluates else "episode/return"


def find_runs(root: Path) -> list[Record]:
    """All runs in or under a folder, by name."""
    require(root.is_dir(), f"{root} is not a folder")
    found = []
    for folder, below, files in os.walk(root):
        if JOB_FILE in files or (
            CONFIG_FILE in files and (METRICS_FILE in files or "checkpoints" in below)
        ):
            found.append(read_run(Path(folder), root))
            below.clear()
    require(found, f"{root} holds no runs")
    return sorted(found, key=lambda run: run.name)


def read_run(folder: Path, root: Path) -> Record:
    """A run in any state."""
    name, settings = os.path.relpath(folder, root) if folder != root else folder.resolve().name, {}
    try:
        if (folder / CONFIG_FILE).exists():
            config = msgspec.yaml.decode((folder / CONFIG_FILE).read_bytes(), type=dict)
        else:
            config = json.loads((folder / JOB_FILE).read_bytes())["config"]
        settings = dict(flatten(config))
        if (folder / SUMMARY_FILE).exists():
            summary = json.loads((folder / SUMMARY_FILE).read_bytes())
            figures = {
                k: x for k, x in summary.items() if isinstance(x, int | float) and math.isfinite(x)
            }
            return Record(folder, name, "finished", None, settings, figures)
        if (folder / ERROR_FILE).exists():
            cause = (folder / ERROR_FILE).read_text("utf-8", "replace").strip()
            return Record(folder, name, "failed", cause, settings, {})
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        return Record(folder, name, "damaged", f"it cannot be read: {error}", settings, {})
    return Record(folder, name, "unfinished", "it is running, waiting or was stopped", settings, {})
