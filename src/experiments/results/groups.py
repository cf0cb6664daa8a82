"""Sorts runs into envs, and within an env into settings, each of which has its seeds."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from envs.errors import require
from experiments.config.schema import INCIDENTAL, TrainConfig, is_among
from experiments.results.runs import Record, chosen_metric

_NO_SETTING = (*INCIDENTAL, "seed", "data_dir")
_TELLING = ("trial", "name", "algo", "net.kind")  # the first choices for a label


class Group(NamedTuple):
    """Runs that differ in their seed alone."""

    label: str
    settings: dict[str, str]  # those in which it differs from another group of its env
    runs: list[Record]  # all of them
    counted: list[Record]  # those with a score, one for each seed
    scores: NDArray[np.float64]

    @property
    def train_seconds(self) -> float:
        """The mean of the runs that count."""
        return float(np.mean([run.summary.get("train_seconds", np.nan) for run in self.counted]))


class Comparison(NamedTuple):
    """The groups of one env, best first by their mean."""

    env: str
    metric: str
    groups: list[Group]


def compare(runs: Sequence[Record], metric: str, *, maximise: bool) -> list[Comparison]:
    """Scores of different envs say nothing of one another, so each env has its own."""
    comparisons = []
    readable = [run for run in runs if run.settings]
    for env, own in _by(readable, _env_of).items():
        figure = chosen_metric(metric, evaluates=any("eval/return" in run.summary for run in own))
        families = list(_by(own, lambda run: repr(sorted(_settings(run).items()))).values())
        settings = only_differences([_settings(family[0]) for family in families])
        groups = [
            _group(*named, figure)
            for named in zip(_labels(settings, families), settings, families, strict=True)
        ]
        sign = -1 if maximise else 1
        groups.sort(key=lambda x: sign * x.scores.mean() if len(x.scores) else np.inf)
        comparisons.append(Comparison(env, figure, groups))
    return comparisons


def check_metric(runs: Sequence[Record], metric: str) -> None:
    """Refuse a figure that none of the finished runs has."""
    known = ", ".join({name: None for run in runs for name in run.summary})
    is_found = metric == "auto" or any(run.score(metric) is not None for run in runs)
    require(is_found or not known, f"no run has a figure {metric}. Known: {known}")


def only_differences(settings: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Each of some settings without the keys on which all agree."""
    keys = {key: None for own in settings for key in own}
    varied = [key for key in keys if any(own.get(key) != settings[0].get(key) for own in settings)]
    return [{key: own[key] for key in varied if key in own} for own in settings]


def as_text(value: Any) -> str:
    """A value as an override would give it."""
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)


def _env_of(run: Record) -> str:
    """A function has no id, so its runs go together only under a `name` that the user chose."""
    name = run.settings.get("name", TrainConfig.name)
    label = run.name if name == TrainConfig.name else name
    return str(run.settings.get("env.id") or f"the unnamed env of {label}")


def _settings(run: Record) -> dict[str, str]:
    kept = {k: x for k, x in run.settings.items() if x is not None and not is_among(k, _NO_SETTING)}
    return {key: as_text(value) for key, value in kept.items()}


def _by(runs: Iterable[Record], key: Callable[[Record], str]) -> dict[str, list[Record]]:
    found: dict[str, list[Record]] = {}
    for run in runs:
        found.setdefault(key(run), []).append(run)
    return found


def _labels(settings: list[dict[str, str]], families: list[list[Record]]) -> list[str]:
    """As few keys as tell the groups apart."""
    if len(settings) == 1:
        own = families[0][0].settings
        return [str(own.get("trial") or own.get("name"))]
    chosen: list[str] = []

    def kinds(keys: list[str]) -> int:
        return len({tuple(own.get(key) for key in keys) for own in settings})

    for key in dict.fromkeys((*_TELLING, *[key for own in settings for key in own])):
        chosen += [key] * (kinds([*chosen, key]) > kinds(chosen))
    return [
        " ".join(own[k] if k == "trial" else f"{k}={own[k]}" for k in chosen if k in own)
        or "the default"
        for own in settings
    ]


def _group(label: str, settings: dict[str, str], runs: list[Record], metric: str) -> Group:
    """A seed that was run twice is no more evidence than once, so the last by name counts."""
    scored = {
        as_text(run.settings.get("seed")): (run, score)
        for run in runs
        if (score := run.score(metric)) is not None
    }
    counted, scores = [run for run, _ in scored.values()], [x for _, x in scored.values()]
    return Group(label, settings, runs, counted, np.array(scores, float))
