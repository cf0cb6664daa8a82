"""Runs a grid, or a search, and ends with a ranked table."""

import math
import os
import shlex
from collections.abc import Sequence
from itertools import islice, product
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, read_write

from envs.errors import UserError, require
from envs.extras import require_extra
from envs.settings import build
from experiments.config.overrides import for_hydra
from experiments.folder import SUMMARY_FILE, default_folder
from experiments.results.groups import check_metric
from experiments.results.ranking import show_ranking
from experiments.results.runs import read_run
from experiments.sweeping.baselines import check_baselines, show_against_baselines
from experiments.sweeping.config import MOST_JOBS, SweepConfig
from experiments.sweeping.jobs import Job, plan
from experiments.sweeping.keeping import LOG_FILE
from experiments.sweeping.launching import launching


def sweep(context: HydraContext, composed: DictConfig, arguments: Sequence[str]) -> None:
    """What `-m` does. `arguments` beat the sweep's own `params`."""
    require("TORCHELASTIC_RUN_ID" not in os.environ, "torchrun trains one run, not a sweep")
    data = OmegaConf.to_container(composed.hydra.sweeper, resolve=True)
    assert isinstance(data, dict)
    config = build(SweepConfig, {k: x for k, x in data.items() if k != "_target_"}, "hydra.sweeper")
    own = for_hydra(f"{key}={value}" for key, value in config.params.items())
    parsed = OverridesParser.create(context.config_loader).parse_overrides([*own, *arguments])
    last = {x.get_key_element(): x for x in parsed}
    axes = [x for x in last.values() if x.is_sweep_override()]
    fixed = [x for x in parsed if not (x.is_sweep_override() or last[x.get_key_element()] in axes)]
    shared = [str(x.input_line) for x in fixed]
    grid = [()] if config.trials else _grid(axes)
    root = _root(composed, shared, grid[0])

    if config.trials:
        require_extra("optuna", "search", "a search")
        from experiments.sweeping.search import Search

        search = Search(config, root, shared, axes)
        with launching(context, composed, root) as launcher:
            jobs = search.run(launcher)
        _conclude(jobs, root)
        return
    jobs = [plan(root, shared, own, group=root.name) for own in grid]
    jobs = list({job.folder: job for job in jobs}.values())
    if config.baselines:
        check_baselines(jobs, config.metric)
    with launching(context, composed, root) as launcher:
        done = sum(job.is_done for job in jobs)
        print(f"{len(jobs):,} jobs, {done:,} of them done, in {root}", flush=True)
        launcher.run(jobs)
    runs = [read_run(job.folder, root) for job in jobs]
    show = show_against_baselines if config.baselines else show_ranking
    show(runs, config.metric, maximise=config.maximise)
    _conclude(jobs, root)
    check_metric(runs, config.metric)


def _root(composed: DictConfig, shared: Sequence[str], first: Sequence[str]) -> Path:
    """The sweep's folder. Hydra named it before any recipe had its say on `data_dir`."""
    settings = composed.hydra.sweep
    if "${run_folder:" in str(OmegaConf.to_container(settings)):
        config = plan(Path(settings.dir), shared, first, group="").config
        if config.data_dir != composed.data_dir:
            with read_write(settings):
                settings.dir = str(default_folder(config.data_dir, "sweep", composed.name))
    return Path(settings.dir).expanduser().absolute()


def _grid(axes: Sequence[Override]) -> list[tuple[str, ...]]:
    """Every combination. Seeds change slowest, so that each setting has a score early."""
    values = []
    for axis in sorted(axes, key=lambda x: x.key_or_group != "seed"):
        require(
            axis.is_discrete_sweep(), f"{axis.input_line} needs a search: set hydra.sweeper.trials"
        )
        some = islice(axis.sweep_string_iterator(), MOST_JOBS + 1)
        values.append([f"{axis.get_key_element()}={value}" for value in some])
        require(values[-1], f"{axis.input_line} has no values")
    require(math.prod(map(len, values)) <= MOST_JOBS, f"a sweep has at most {MOST_JOBS:,} jobs")
    return list(product(*values))


def _conclude(jobs: Sequence[Job], root: Path) -> None:
    print(f"For plots: python -m experiments.report runs={shlex.quote(str(root))} out=report.html")
    if left := sum(not (job.folder / SUMMARY_FILE).exists() for job in jobs):
        mend = f"To try them again, repeat the command with hydra.sweep.dir={root}"
        raise UserError(
            f"{left} of {len(jobs)} jobs did not finish: see {LOG_FILE} in each. {mend}"
        )
