"""An Optuna search. A trial plays one seed at a time, and is pruned once it trails the median.

Only this process opens the study, so the jobs may run wherever the launcher sends them.
"""

import shlex
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, cast
from urllib.parse import quote

import optuna
from hydra.core.override_parser.types import IntervalSweep, Override
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from envs.errors import ConfigError, UserError, require
from envs.files import write_atomically
from experiments.config.overrides import for_hydra, is_added
from experiments.config.schema import INCIDENTAL, TrainConfig, is_among
from experiments.folder import as_yaml
from experiments.results.groups import check_metric
from experiments.results.ranking import show_ranking
from experiments.results.runs import chosen_metric, find_runs, read_run
from experiments.sweeping.config import SweepConfig
from experiments.sweeping.jobs import Job, key_of, plan
from experiments.sweeping.launching import Launcher

_SEEDS, _FINAL_SEEDS = 3, 5
_NOT_IN_A_RECIPE = (*INCIDENTAL, "seed", "name", "trial", "data_dir", "ranks", "env.id", "env.kind")


@dataclass
class _Candidate:
    trial: optuna.Trial
    scores: list[float] = field(default_factory=list)


class Search:
    """Going on with a study repeats nothing, since the jobs of its open trials are found again."""

    def __init__(
        self, config: SweepConfig, root: Path, shared: Sequence[str], axes: Sequence[Override]
    ) -> None:
        require(axes, "a search needs ranges or choices, such as optim.lr=interval(1e-4,1e-2)")
        self._config, self._root = config, root
        self._space = {axis.get_key_element().lstrip("+"): _distribution(axis) for axis in axes}
        self._added = {key_of(str(x.input_line)) for x in axes if is_added(str(x.input_line))}
        require("seed" not in self._space, "a search has its own seeds: see hydra.sweeper.seeds")
        self._sample = plan(root, shared, [], group=root.name)
        self._shared = [x for x in shared if key_of(x) != "seed"]
        first, count = self._sample.config.seed, config.seeds or _SEEDS
        self._seeds = range(first, first + count)
        self._final_seeds = range(
            first + count, first + count + (config.final_seeds or _FINAL_SEEDS)
        )
        self._metric = chosen_metric(config.metric, evaluates=bool(self._sample.config.eval))
        settings = [str(x.input_line) for x in axes] + [
            *self._shared,
            self._metric,
            str(self._seeds),
        ]
        self._terms = sorted(x for x in settings if not is_among(key_of(x), INCIDENTAL))

    def run(self, launcher: Launcher) -> list[Job]:
        """Search, score the winner again, and write it out. Returns the winner's jobs."""
        study, wanted = self._study(), self._config.trials or 0
        ended = len(study.get_trials(states=(TrialState.COMPLETE, TrialState.PRUNED)))
        print(f"{wanted:,} trials, {ended:,} of them done, in {self._root}", flush=True)
        # Trials that start together learn nothing from one another.
        width = min(
            launcher.width([self._sample]) if launcher.is_local else wanted, max(wanted // 4, 2)
        )
        active: list[_Candidate] = []
        while active or ended < wanted:
            fresh = min(width, wanted - ended) - len(active)
            active += [_Candidate(study.ask(self._space)) for _ in range(fresh)]
            going_on = self._advance(study, active, launcher)
            ended, active = ended + len(active) - len(going_on), going_on
        if not study.get_trials(states=(TrialState.COMPLETE,)):
            raise UserError(f"no trial had a score, as {study.trials[-1].user_attrs['cause']}")
        return self._confirm(study, launcher)

    def _study(self) -> optuna.Study:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        storage = optuna.storages.RDBStorage(f"sqlite:///{quote(str(self._root / 'study.db'))}")
        direction = "maximize" if self._config.maximise else "minimize"
        unguided = min(max((self._config.trials or 0) // 3, 2), 10)
        pruner = optuna.pruners.MedianPruner(n_startup_trials=min(unguided, 4))
        study = optuna.create_study(
            storage=storage,
            study_name="search",
            direction=cast(Any, direction),
            pruner=pruner,
            load_if_exists=True,
        )
        terms = [*self._terms, direction]
        require(
            study.user_attrs.get("terms", terms) == terms,
            f"{self._root} holds a search with other settings: sweep elsewhere",
        )
        study.set_user_attr("terms", terms)
        seed = (self._seeds[0] + 7919 * len(study.trials)) % 2**32
        study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=unguided)
        for trial in study.get_trials(states=(TrialState.RUNNING,)):
            study.enqueue_trial(trial.params)
            study.tell(trial.number, state=TrialState.FAIL)
        return study

    def _advance(
        self, study: optuna.Study, active: list[_Candidate], launcher: Launcher
    ) -> list[_Candidate]:
        """Play the next seed of each candidate. Returns those that go on."""

        def fail(candidate: _Candidate, cause: str) -> None:
            candidate.trial.set_user_attr("cause", cause)
            # The sampler learns nothing from a failed trial, and would keep trying its like.
            study.tell(candidate.trial, state=TrialState.PRUNED)

        planned, going_on = [], []
        for candidate in active:
            try:
                seed = self._seeds[len(candidate.scores)]
                planned.append((candidate, self._job("trials", candidate.trial.params, seed)))
            except ConfigError as error:
                print(f"trial {candidate.trial.number} is refused {error}", flush=True)
                fail(candidate, str(error))
        launcher.run(list({job.folder: job for _, job in planned}.values()))
        records = [read_run(job.folder, self._root) for _, job in planned]
        if not any(trial.intermediate_values for trial in study.trials):
            check_metric(records, self._metric)
        for (candidate, _), record in zip(planned, records, strict=True):
            scores = candidate.scores
            if (score := record.score(self._metric)) is None:
                fail(candidate, record.problem or f"the runs have no figure {self._metric}")
                continue
            scores.append(score)
            candidate.trial.report(statistics.mean(scores), len(scores))
            if len(scores) == len(self._seeds):
                study.tell(candidate.trial, statistics.mean(scores))
            elif candidate.trial.should_prune():
                study.tell(candidate.trial, state=TrialState.PRUNED)
            else:
                going_on.append(candidate)
        return going_on

    def _confirm(self, study: optuna.Study, launcher: Launcher) -> list[Job]:
        """The score that made a trial the winner was partly luck."""
        jobs = [self._job("winner", study.best_params, seed) for seed in self._final_seeds]
        launcher.run(jobs)
        maximise, recipe = self._config.maximise, self._root / "conf" / "recipe" / "winner.yaml"
        print("The trials. Those with fewer seeds were pruned:")
        show_ranking(find_runs(self._root / "trials"), self._metric, maximise=maximise)
        print(f"The winner, which scored {study.best_value:.4g} there, on fresh seeds:")
        show_ranking(
            [read_run(job.folder, self._root) for job in jobs], self._metric, maximise=maximise
        )
        winner = jobs[0].config
        settings = _changes(asdict(TrainConfig()), asdict(winner))
        write_atomically(recipe, f"# @package _global_\n{as_yaml(settings)}".encode())
        env = (
            winner.env.id
            if winner.env.kind == "built_in"
            else f"{winner.env.kind} env.id={winner.env.id}"
        )
        place = shlex.quote(str(recipe.parents[1]))
        print(
            f"To use it: python -m experiments.train --config-dir {place} env={env} recipe=winner"
        )
        return jobs

    def _job(self, stage: str, params: Mapping[str, Any], seed: int) -> Job:
        own = for_hydra(
            f"{'+' * (key in self._added)}{key}={_text(params[key])}" for key in self._space
        )
        group = self._root.name if stage == "trials" else f"{self._root.name} {stage}"
        return plan(self._root / stage, self._shared, [*own, f"++seed={seed}"], group=group)


def _distribution(axis: Override) -> BaseDistribution:
    """An interval, which `int` makes whole and `tag(log, ...)` logarithmic, or else a choice."""
    value = axis.value()
    if not isinstance(value, IntervalSweep):
        choices = list(islice(axis.sweep_string_iterator(), 1001))
        require(
            0 < len(choices) <= 1000, f"{axis.input_line} needs 1 to 1,000 choices, or an interval"
        )
        return CategoricalDistribution(choices)
    kind: Any = IntDistribution if isinstance(value.start, int) else FloatDistribution
    try:
        distribution: BaseDistribution = kind(value.start, value.end, log="log" in value.tags)
    except ValueError as error:
        raise ConfigError(f"{axis.input_line}: {error}") from None
    return distribution


def _text(value: object) -> str:
    """Five digits are more than a search can tell apart, and keep names short."""
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def _changes(
    default: Mapping[str, Any], chosen: Mapping[str, Any], prefix: str = ""
) -> dict[str, Any]:
    """What a recipe must say to turn one config into another."""
    changes = {}
    for key, value in chosen.items():
        if is_among(prefix + key, _NOT_IN_A_RECIPE):
            continue
        if isinstance(value, dict) and isinstance(default.get(key), dict):
            if own := _changes(default[key], value, f"{prefix}{key}."):
                changes[key] = own
        elif key not in default or value != default[key] or prefix + key == "net.kind":
            changes[key] = value
    return changes
