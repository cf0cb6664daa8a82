"""The rules of Snake.

Cell `y * size + x` has y pointing up. The head's clock ticks once a move: `trail` is a ring of the
cell that it held at each tick, and `visits` holds the last tick at which it held each cell. The
snake is the cells of its latest `length` ticks, so a move costs the same at any length.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from envs.batch import Ints
from envs.compiled import Game, Games, below, uniform
from envs.jit import jit

UP, RIGHT, DOWN, LEFT = range(4)
DX, DY = (0, 1, 0, -1), (1, 0, -1, 0)
START_LENGTH, MAX_FOODS = 3, 4
STEP_REWARD, FOOD_REWARD, DEATH_REWARD = -0.01, 10.0, -10.0
REVERSAL_REWARD, STARVATION_REWARD = -0.2, -5.0

FIELDS: dict[str, DTypeLike] = {
    "clock": np.int64,
    "length": np.int64,
    "heading": np.int64,
    "hunger": np.int64,  # steps since the last meal
    "food_count": np.int64,
    "food": (np.int64, (MAX_FOODS,)),
    "died": np.bool_,
}

Cells = NDArray[np.int32]


class Boards(NamedTuple):
    """The settings and the sized state of all games."""

    size: int
    walls: bool
    trail: Cells  # [envs, cells]
    visits: Cells  # [envs, cells]


@jit
def segment(boards: Boards, env: int, game: Game, index: int) -> int:
    """The cell of a segment. The head is segment 0."""
    return int(boards.trail[env, (game.clock - index) % boards.trail.shape[1]])


@jit
def frees_in(boards: Boards, env: int, game: Game, cell: int) -> int:
    """Moves until the snake has left a cell: 1 for its tail, and 0 or less off the snake."""
    return int(boards.visits[env, cell] - game.clock + game.length)


@jit
def neighbour(boards: Boards, cell: int, dx: int, dy: int) -> int:
    """The cell at an offset, or -1 beyond a wall."""
    x, y = cell % boards.size + dx, cell // boards.size + dy
    if boards.walls and not (0 <= x < boards.size and 0 <= y < boards.size):
        return -1
    return y % boards.size * boards.size + x % boards.size


@jit
def food_slot(game: Game, cell: int) -> int:
    """Which food lies on a cell, or -1."""
    for slot in range(game.food_count):
        if game.food[slot] == cell:
            return slot
    return -1


@jit
def begin(boards: Boards, games: Games, envs: Ints) -> None:
    """Lay each snake at the centre, heading right, with 1 to 4 foods."""
    centre = boards.size // 2 * (boards.size + 1)
    for env in envs:
        game = games[env]
        game.clock = game.hunger = game.food_count = 0
        game.length, game.heading, game.died = START_LENGTH, RIGHT, False
        boards.visits[env] = 0
        for cell in range(centre - START_LENGTH + 1, centre + 1):
            _enter(boards, env, game, cell)
        for _ in range(1 + below(game, MAX_FOODS)):
            _add_food(boards, env, game)


@jit
def advance(boards: Boards, games: Games, envs: Ints, headings: Ints) -> None:
    """Move each snake one cell towards its new heading."""
    for frame, env in enumerate(envs):
        game = games[env]
        game.reward = STEP_REWARD
        if headings[frame] == (game.heading + 2) % 4:
            game.reward += REVERSAL_REWARD
        else:
            game.heading = headings[frame]
        game.hunger += 1
        cell = neighbour(boards, segment(boards, env, game, 0), DX[game.heading], DY[game.heading])
        if cell < 0 or frees_in(boards, env, game, cell) > 1:
            game.reward, game.terminated, game.died = DEATH_REWARD, True, True
            continue
        _enter(boards, env, game, cell)
        if food_slot(game, cell) >= 0:
            _eat(boards, env, game, cell)
        elif game.hunger >= 2 * boards.size**2:
            game.reward += STARVATION_REWARD
            game.truncated = True


@jit
def _enter(boards: Boards, env: int, game: Game, cell: int) -> None:
    game.clock += 1
    boards.trail[env, game.clock % boards.trail.shape[1]] = cell
    boards.visits[env, cell] = game.clock


@jit
def _eat(boards: Boards, env: int, game: Game, cell: int) -> None:
    game.food[food_slot(game, cell)] = game.food[game.food_count - 1]
    game.food_count -= 1
    game.length += 1
    game.hunger = 0
    game.reward += FOOD_REWARD
    game.terminated = game.length == boards.size**2
    if game.food_count == 0:
        _add_food(boards, env, game)
    if uniform(game) < 0.5:
        _add_food(boards, env, game)


@jit
def _add_food(boards: Boards, env: int, game: Game) -> None:
    if game.food_count == MAX_FOODS or game.length + game.food_count == boards.size**2:
        return
    cell = below(game, boards.size**2)
    while frees_in(boards, env, game, cell) > 0 or food_slot(game, cell) >= 0:
        cell = below(game, boards.size**2)
    game.food[game.food_count] = cell
    game.food_count += 1
