"""The built-in envs by name. Each is imported only when it is asked for."""

import inspect
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from envs.settings import build

if TYPE_CHECKING:
    from envs.vector import VecEnv

BUILT_IN = {
    "snake": "envs.snake.env:Snake",
    "multi_snake": "envs.snake.multi:MultiSnake",
    "bandit": "envs.tasks.quizzes:Bandit",
    "cherry_pick": "envs.tasks.picking:CherryPick",
    "count": "envs.tasks.quizzes:Count",
    "floor_is_lava": "envs.tasks.quizzes:FloorIsLava",
    "minefield": "envs.tasks.steering:Minefield",
    "minesweeper": "envs.tasks.grids:MineSweeper",
    "move_to_origin": "envs.tasks.steering:MoveToOrigin",
    "not_hotdog": "envs.tasks.quizzes:NotHotdog",
    "pick_matching_balls": "envs.tasks.picking:PickMatchingBalls",
    "rock_paper_scissors": "envs.tasks.quizzes:RockPaperScissors",
    "treasure_hunt": "envs.tasks.grids:TreasureHunt",
    "xor": "envs.tasks.quizzes:Xor",
    "gpu_cpu_allocation": "envs.cloud.allocation:Allocation",
    "thermal_management": "envs.cloud.thermal:Thermal",
    "heuristic_fragmentation": "envs.cloud.fragmentation:Fragmentation",
    "cluster_trace": "envs.cloud.trace.env:ClusterTrace",
    "chess": "envs.chess.env:Chess",
}
AS_TEXT = {"chess": "envs.chess.task:ChessTask"}  # their views for language models
USUAL_ENGINE = "stockfish"  # the one program that a saved config may name


def make_env(name: str, kwargs: Mapping[str, Any], num_envs: int, path: str = "env") -> "VecEnv":
    """Build a built-in env. Errors in `kwargs` name their key under the config section `path`."""
    env: VecEnv = build(resolve_name(BUILT_IN[name]), kwargs, f"{path}.kwargs", num_envs)
    return env


def default_kwargs(name: str, *, as_text: bool = False) -> dict[str, Any]:
    """What a built-in env assumes for each of its settings."""
    cls = resolve_name((AS_TEXT if as_text else BUILT_IN)[name])
    parameters = inspect.signature(cls).parameters.values()
    return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}


def path_kwargs(name: str) -> tuple[str, ...]:
    """The settings of a built-in env that name files, as its class lists them."""
    return getattr(resolve_name(BUILT_IN[name]), "path_kwargs", ())
