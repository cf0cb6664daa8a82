"""A report as one HTML page that needs nothing else."""

import base64
import io
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jinja2
import matplotlib as mpl
import msgspec
from matplotlib.figure import Figure

from envs.errors import require
from experiments.folder import VIDEO_FILE, file_name
from experiments.results import charts
from experiments.results.groups import Group, check_metric, compare
from experiments.results.runs import USUAL_CURVE, Record
from experiments.results.statistics import (
    ENOUGH_SEEDS,
    bootstrap_interval,
    duel,
    interquartile_mean,
)
from experiments.wording import number

_DUELLING, _PLOTTED, _FILMED = 8, 30, 6  # of the best settings of an env
_VIDEO_BYTES = 8 << 20  # each


class Page(NamedTuple):
    """A finished report."""

    html: str
    pictures: dict[str, bytes]  # its figures as PNG files, by name


def page(runs: Sequence[Record], *, title: str, metric: str, curve: str, maximise: bool) -> Page:
    """`metric` ranks the settings, and `curve` is the figure to follow through training."""
    curves, checked = {}, []
    for run in runs:
        try:
            columns = run.columns([*charts.AXES, curve])
        except (OSError, msgspec.DecodeError) as error:
            checked.append(replace(run, problem=f"its metrics cannot be read: {error}"))
            continue
        checked.append(run)
        curves[run.name] = {x: charts.thinned(columns[x], columns[curve]) for x in charts.AXES}
    comparisons, pictures = compare(checked, metric, maximise=maximise), dict[str, bytes]()
    check_metric(checked, metric)
    _check_curve(curves, curve)

    def picture(name: str, figure: Figure) -> str:
        with io.BytesIO() as file:
            figure.savefig(file, format="png", dpi=150)
            pictures[name] = file.getvalue()
        return _embedded("png", pictures[name])

    sections = []
    with (
        mpl.rc_context(charts.STYLE),
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        for place, (env, figure, groups) in enumerate(comparisons, 1):
            name, own = file_name(place, env), [_curves(group, curves) for group in groups]
            scored = [group for group in groups if len(group.scores)]
            section: dict[str, Any] = {
                "env": env,
                "metric": figure,
                "rows": [_row(x) for x in groups],
            }
            section["keys"] = list(
                {key: None for x in groups for key in x.settings if key != "trial"}
            )
            section["duels"] = _duels(scored[:_DUELLING], maximise=maximise)
            section["videos"] = list(filter(None, map(_video, scored[:_FILMED])))
            if any(x["step"] for x in own):
                section["curves"] = picture(
                    f"{name}-curves.png", charts.learning_curves(groups, own, curve)
                )
            if scored:
                section["scores"] = picture(
                    f"{name}-scores.png", charts.final_scores(scored[:_PLOTTED], figure)
                )
            sections.append(section)
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    html = templates.get_template("page.html").render(
        title=title,
        runs=checked,
        troubled=[run for run in checked if run.problem],
        sections=sections,
        curve=curve,
        enough=ENOUGH_SEEDS,
    )
    return Page(html, pictures)


def _check_curve(curves: dict[str, Any], curve: str) -> None:
    is_logged = any(own["step"] for own in curves.values())
    require(is_logged or curve == USUAL_CURVE, f"no run has logged a figure {curve}")


def _curves(group: Group, curves: dict[str, Any]) -> dict[str, list[charts.Curve]]:
    """Those of the runs that count, or while there are none, of all."""
    own = [curves[run.name] for run in group.counted or group.runs if run.name in curves]
    return {axis: [x[axis] for x in own if x[axis]] for axis in charts.AXES}


def _row(group: Group) -> dict[str, Any]:
    row: dict[str, Any] = {"group": group}
    if len(group.scores):
        interval = bootstrap_interval(group.scores)
        row["iqm"], row["mean"] = (
            number(float(interquartile_mean(group.scores))),
            number(group.scores.mean()),
        )
        row["interval"] = (
            " to ".join(map(number, interval)) if interval else "too few seeds to tell"
        )
        row["seconds"] = number(group.train_seconds)
    return row


def _duels(groups: Sequence[Group], *, maximise: bool) -> list[tuple[str, list[Any]]]:
    sign = 1 if maximise else -1
    return [
        (a.label, [None if a is b else duel(sign * a.scores, sign * b.scores) for b in groups])
        for a in groups
        if len(groups) > 1
    ]


def _video(group: Group) -> dict[str, str] | None:
    """That of the seed in the middle, since the best would flatter."""
    run = group.counted[group.scores.argsort()[len(group.scores) // 2]]
    file = run.folder / VIDEO_FILE
    if file.is_symlink() or not file.is_file() or file.stat().st_size > _VIDEO_BYTES:
        return None
    return {
        "source": _embedded("gif", file.read_bytes()),
        "label": group.label,
        "seed": str(run.settings.get("seed")),
    }


def _embedded(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
