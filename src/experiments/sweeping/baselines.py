"""Sets a sweep's runs beside their envs' scripts, on the same episodes."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from envs.errors import require
from experiments.config.compose import load_config
from experiments.results.groups import compare
from experiments.results.ranking import mean_and_interval, show_problems, show_table
from experiments.results.runs import Record
from experiments.sweeping.jobs import Job
from experiments.wording import number


def check_baselines(jobs: Sequence[Job], metric: str) -> None:
    """Refuse before any training what would leave nothing to compare."""
    require(
        all(job.config.eval for job in jobs) and metric.startswith(("auto", "eval/")),
        "hydra.sweeper.baselines needs evaluation, and a metric such as eval/return",
    )


def show_against_baselines(runs: Sequence[Record], metric: str, *, maximise: bool) -> None:
    """Print one table: each setting, then its baselines from the best down, with its lead."""
    rows, sign, shown = [], 1 if maximise else -1, metric
    for env, shown, groups in compare(runs, metric, maximise=maximise):
        for group in groups:
            trained = group.label if len(groups) > 1 else "the trained policy"
            if not len(group.scores):
                rows.append([env, trained, "no run has this figure", "", ""])
                continue
            rows.append([env, trained, number(group.scores.mean()), "", ""])
            by_run = [_baselines(run, shown) for run in group.counted]
            scores = {name: np.array([x[name] for x in by_run]) for name in by_run[0]}
            for name, own in sorted(scores.items(), key=lambda x: -sign * x[1].mean()):
                lead = mean_and_interval(sign * (group.scores - own))
                rows.append(["", name, number(own.mean()), *lead])
    show_table(("Env", "Player", f"Mean {shown}", "Policy's lead", "95% interval"), rows)
    show_problems(runs)


def _baselines(run: Record, figure: str) -> dict[str, float]:
    """What each script scores in the episodes of a run's final evaluation."""
    # Only now, so that a sweep without baselines never waits for torch.
    from agents.compute import Compute
    from envs.factory import EnvFactory
    from experiments.evaluation import Evaluator
    from experiments.scoring import FINAL
    from experiments.scoring import Job as Episodes

    config = load_config(run.folder)
    assert config.eval
    require(not config.grpo, "a text task has no scripts to set beside its runs")
    settings = replace(config.eval, capture_logits=False)
    factory, scores = EnvFactory(config.env, seed=config.seed), {}
    with closing(Evaluator(settings, factory, "random", Compute())) as evaluator:
        names = *evaluator.env.baselines, "random"
    for name in names:
        with closing(Evaluator(settings, factory, name, Compute())) as evaluator:
            scores[name] = evaluator.evaluate(Episodes(config.seed, FINAL)).get(figure, np.nan)
    return scores
