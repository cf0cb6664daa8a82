"""MultiSnake: one player steers every snake to the food of its own colour."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from envs.batch import Actions, Choice, Entities, Ints, leading
from envs.compiled import CompiledEnv, Game, Games, Sheet, below, put
from envs.errors import require, require_positive, require_within
from envs.jit import jit
from envs.picture import PALETTE, Canvas, faded
from envs.spaces import Categorical, Spaces
from envs.vector import Picture

HEAD, BODY, FOOD = range(3)
_DX, _DY = (0, 0, -1, 1), (1, -1, 0, 0)
_EATEN = -1
_SPACES = Spaces(
    entities=dict.fromkeys(("SnakeHead", "SnakeBody", "Food"), ("x", "y", "color")),
    global_features=("step",),
    actions={"move": Categorical(("up", "down", "left", "right"))},
)


class _Boards(NamedTuple):
    size: int
    bodies: NDArray[np.int32]  # [envs, snakes, max length, 2] head first
    lengths: NDArray[np.int32]  # [envs, snakes]
    foods: NDArray[np.int32]  # [envs, snakes, 2]


class MultiSnake(CompiledEnv):
    """Growing every snake to full length pays 1 in all. A wall, a body or foreign food ends it."""

    def __init__(
        self,
        num_envs: int,
        *,
        board_size: int = 10,
        num_snakes: int = 1,
        max_snake_length: int = 11,
        max_steps: int = 180,
    ) -> None:
        require_within(2, 10_000, board_size=board_size, max_snake_length=max_snake_length)
        require_within(1, len(PALETTE), num_snakes=num_snakes)
        require_positive(max_steps=max_steps)
        require(
            num_snakes * (max_snake_length + 1) <= board_size**2,
            f"board_size={board_size} has no room for {num_snakes} snakes of "
            f"max_snake_length={max_snake_length} and their food",
        )
        arrays = {
            "bodies": (np.int32, (num_snakes, max_snake_length, 2)),
            "lengths": (np.int32, (num_snakes,)),
            "foods": (np.int32, (num_snakes, 2)),
        }
        super().__init__(num_envs, _SPACES, arrays=arrays, max_steps=max_steps)
        self.boards = _Boards(board_size, **self.arrays)

    def begin(self, envs: Ints) -> None:
        _begin(self.boards, self.games, envs)

    def advance(self, envs: Ints, actions: Actions) -> None:
        _advance(self.boards, self.games, envs, actions["move"].reshape(len(envs), -1))

    def room(self, envs: Ints) -> int:
        lengths = self.boards.lengths.take(envs, 0)
        return int(lengths.sum()) + lengths.size

    def describe(self, envs: Ints, sheet: Sheet) -> None:
        _describe(self.boards, self.games, envs, sheet)

    def choices(self, envs: Ints, entities: Entities) -> dict[str, Choice]:  # noqa: ARG002
        return {"move": Choice(leading(len(envs), self.boards.lengths.shape[1]))}

    def render(self, env: int) -> Picture:
        canvas = Canvas(self.boards.size, walls=True)
        for snake, length in enumerate(self.boards.lengths[env]):
            colour, body = PALETTE[snake], self.boards.bodies[env, snake, :length].tolist()
            for (x, y), ahead in zip(body[1:], body, strict=False):
                canvas.box(x, y, faded(colour, 0.4), to=ahead)
            canvas.box(body[0][0], body[0][1], colour)
            canvas.disc(self.boards.foods[env, snake, 0], self.boards.foods[env, snake, 1], colour)
        return canvas.picture()


@jit
def _on_snake(boards: _Boards, env: int, x: int, y: int) -> bool:
    for snake in range(boards.lengths.shape[1]):
        for index in range(boards.lengths[env, snake]):
            if (
                boards.bodies[env, snake, index, 0] == x
                and boards.bodies[env, snake, index, 1] == y
            ):
                return True
    return False


@jit
def _food_colour(boards: _Boards, env: int, x: int, y: int) -> int:
    for snake in range(boards.foods.shape[1]):
        if boards.foods[env, snake, 0] == x and boards.foods[env, snake, 1] == y:
            return snake
    return -1


@jit
def _free_cell(boards: _Boards, env: int, game: Game) -> tuple[int, int]:
    while True:
        x, y = below(game, boards.size), below(game, boards.size)
        if not _on_snake(boards, env, x, y) and _food_colour(boards, env, x, y) < 0:
            return x, y


@jit
def _replace_food(boards: _Boards, env: int, game: Game) -> None:
    for snake in range(boards.foods.shape[1]):
        if boards.foods[env, snake, 0] == _EATEN:
            boards.foods[env, snake, 0], boards.foods[env, snake, 1] = _free_cell(boards, env, game)


@jit
def _begin(boards: _Boards, games: Games, envs: Ints) -> None:
    for env in envs:
        boards.lengths[env], boards.foods[env] = 0, _EATEN
        for snake in range(boards.lengths.shape[1]):
            x, y = _free_cell(boards, env, games[env])
            boards.bodies[env, snake, 0, 0], boards.bodies[env, snake, 0, 1] = x, y
            boards.lengths[env, snake] = 1
        _replace_food(boards, env, games[env])


@jit
def _advance(boards: _Boards, games: Games, envs: Ints, moves: Ints) -> None:
    _, snakes, full, _ = boards.bodies.shape
    for frame, env in enumerate(envs):
        game, grown = games[env], 0
        for snake in range(snakes):
            x = boards.bodies[env, snake, 0, 0] + _DX[moves[frame, snake]]
            y = boards.bodies[env, snake, 0, 1] + _DY[moves[frame, snake]]
            inside = 0 <= x < boards.size and 0 <= y < boards.size
            colour = _food_colour(boards, env, x, y) if inside else -1
            if not inside or _on_snake(boards, env, x, y) or colour not in (-1, snake):
                game.terminated = True
            if colour == snake:
                boards.foods[env, snake] = _EATEN
                if boards.lengths[env, snake] < full:
                    boards.lengths[env, snake] += 1
                    game.reward += 1 / ((full - 1) * snakes)
            for index in range(boards.lengths[env, snake] - 1, 0, -1):
                for axis in range(2):
                    boards.bodies[env, snake, index, axis] = boards.bodies[
                        env, snake, index - 1, axis
                    ]
            boards.bodies[env, snake, 0, 0], boards.bodies[env, snake, 0, 1] = x, y
            grown += boards.lengths[env, snake] == full
        game.terminated |= grown == snakes
        # Only now, so that no food appears in front of a snake that has yet to move.
        _replace_food(boards, env, game)


@jit
def _describe(boards: _Boards, games: Games, envs: Ints, sheet: Sheet) -> None:
    snakes, bodies, foods = boards.lengths.shape[1], boards.bodies, boards.foods
    for frame, env in enumerate(envs):
        sheet.global_features[frame, 0] = games[env].steps
        for snake in range(snakes):
            put(sheet, frame, HEAD, (bodies[env, snake, 0, 0], bodies[env, snake, 0, 1], snake))
        for snake in range(snakes):
            for index in range(1, boards.lengths[env, snake]):
                put(
                    sheet,
                    frame,
                    BODY,
                    (bodies[env, snake, index, 0], bodies[env, snake, index, 1], snake),
                )
            put(sheet, frame, FOOD, (foods[env, snake, 0], foods[env, snake, 1], snake))
