"""Lets a callback change the training envs between updates."""

import json
from collections.abc import Mapping
from typing import Any

from agents.team import Team
from envs.errors import UserError
from envs.text import TextTask
from envs.vector import VecEnv


class Curriculum:
    """Every member of the team may hold copies of the envs, so this runs on all of them."""

    def __init__(self, env: VecEnv | TextTask, team: Team) -> None:
        self._env, self._team = env, team

    def apply(self, settings: Mapping[str, Any]) -> None:
        """Set attributes of every env."""
        self._env.configure(settings)
        self._team.map(int, range(self._team.size))  # so that nobody steps before all have done so


def plain_data(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings as a checkpoint will hold them."""
    try:
        return dict(json.loads(json.dumps(dict(settings), default=lambda x: x.tolist())))
    except (AttributeError, TypeError):
        raise UserError(f"on_update must return numbers, text or lists, not {settings!r}") from None
