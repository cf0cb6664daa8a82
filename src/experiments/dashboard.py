"""Builds a W&B workspace for runs with track=true, and saves it to your account.

    python -m experiments.dashboard wandb_entity=my-team

wandb_entity        the user or team (your own default)
wandb_project_name  the project, which needs at least one run (ennead)
title               the workspace's name (Ennead)
"""

import os
from dataclasses import dataclass
from typing import Any

from envs.errors import UserError
from envs.extras import require_extra
from experiments.command import plain_errors, settings_from_arguments
from experiments.config.schema import TrainConfig

SECTIONS = {
    "Learning": ("episode/return", "episode/length"),
    "Evaluation": ("eval/return", "eval/length", "eval/cut"),
    "PPO health": (
        *("ppo/kl", "ppo/clip_fraction", "ppo/explained_variance", "loss/entropy", "loss/value"),
        *("loss/policy", "optim/grad_norm", "optim/lr"),
    ),
    "Speed": ("frames_per_second", "time/rollout", "time/update", "time/evaluation"),
}


@dataclass(kw_only=True)
class Request:
    """The command's settings."""

    wandb_entity: str | None = None
    wandb_project_name: str = TrainConfig.wandb_project_name
    title: str = "Ennead"


def workspace(entity: str, project: str, title: str) -> Any:
    """One line for each setting of each sweep, with a band over its seeds."""
    from wandb_workspaces import workspaces
    from wandb_workspaces.reports.v2 import LinePlot, MediaBrowser

    def plot(metric: str, x: str = "Step", against: str = "frames") -> Any:
        band: Any = {"groupby_aggfunc": "mean", "groupby_rangefunc": "minmax"}
        return LinePlot(title=f"{metric} by {against}", x=x, y=[metric], title_x=against, **band)

    panels = {name: [plot(metric) for metric in metrics] for name, metrics in SECTIONS.items()}
    panels["Learning"].insert(1, plot("episode/return", "seconds", "training seconds"))
    panels["Evaluation"].append(MediaBrowser(media_keys=["eval/video"]))
    groups = [workspaces.Metric("Group"), workspaces.Metric("JobType")]
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name=title,
        sections=[workspaces.Section(name=k, panels=x, is_open=True) for k, x in panels.items()],
        runset_settings=workspaces.RunsetSettings(groupby=groups),
    )


def main(request: Request) -> None:
    """Build and save."""
    require_extra("wandb_workspaces", "dashboard", "the dashboard")
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    try:
        entity = request.wandb_entity or str(wandb.Api().default_entity)
        print(workspace(entity, request.wandb_project_name, request.title).save().url)
    except wandb.Error as error:
        raise UserError(f"W&B did not take the workspace: {error}") from None


if __name__ == "__main__":
    with plain_errors():
        main(settings_from_arguments(Request, __doc__))
