"""MultiSnake: each snake is steered to the food of its own colour, by one player or by two."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from envs.batch import Actions, Choice, Entities, Ints, leading
from envs.compiled import CompiledEnv, Game, Games, Sheet, below, put
from envs.errors import require, require_positive, require_within
from envs.jit import jit
from envs.picture import PALETTE, Canvas, faded
from envs.spaces import Categorical, Spaces
from envs.vector import ALL, Picture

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
    players: int  # a match's state lies in the rows of its first env
    bodies: NDArray[np.int32]  # [envs, snakes, max length, 2] head first
    lengths: NDArray[np.int32]  # [envs, snakes]
    foods: NDArray[np.int32]  # [envs, snakes, 2]


class MultiSnake(CompiledEnv):
    """Growing every snake to full length pays 1 in all. A wall, a body or foreign food ends it.

    Of two players, one wins 1 from the other by growing its snakes first, by outliving the other,
    or by being longer when time is up. Learners also see the difference in growth.
    """

    baselines = ("greedy",)

    def __init__(
        self,
        num_envs: int,
        *,
        board_size: int = 10,
        num_snakes: int = 1,
        max_snake_length: int = 11,
        max_steps: int = 180,
        num_players: int = 1,
    ) -> None:
        require_within(2, 10_000, board_size=board_size, max_snake_length=max_snake_length)
        require_within(1, len(PALETTE), num_snakes=num_snakes)
        require_positive(max_steps=max_steps)
        require_within(1, 2, num_players=num_players)
        require(num_snakes % num_players == 0, "two players need an even num_snakes")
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
        super().__init__(
            num_envs, _SPACES, fields={"lead": np.float64}, arrays=arrays, max_steps=max_steps
        )
        self.players, self._own = num_players, num_snakes // num_players
        self.boards = _Boards(board_size, num_players, **self.arrays)

    def begin(self, envs: Ints) -> None:
        _begin(self.boards, self.games, envs[:: self.players])

    def advance(self, envs: Ints, actions: Actions) -> None:
        moves = actions["move"].reshape(len(envs) // self.players, -1)
        _advance(self.boards, self.games, envs[:: self.players], moves, self.max_steps or 0)

    def room(self, envs: Ints) -> int:
        lengths = self.boards.lengths.take(envs - envs % self.players, 0)
        return int(lengths.sum()) + lengths.size

    def describe(self, envs: Ints, sheet: Sheet) -> None:
        _describe(self.boards, self.games, envs, sheet)

    def choices(self, envs: Ints, entities: Entities) -> dict[str, Choice]:  # noqa: ARG002
        return {"move": Choice(leading(len(envs), self._own))}

    def training_reward(self, games: Games) -> NDArray[np.float64]:
        reward: NDArray[np.float64] = games["reward"] + games["lead"]
        return reward

    def scripted(self, name: str, envs: slice = ALL) -> Actions:  # noqa: ARG002
        moves = np.zeros((len(self._indices[envs]), self._own), np.int64)
        _greedy(self.boards, self._indices[envs], moves)
        return {"move": moves.ravel()}

    def render(self, env: int) -> Picture:
        env -= env % self.players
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
def _is_deadly(boards: _Boards, env: int, snake: int, x: int, y: int) -> bool:
    if not (0 <= x < boards.size and 0 <= y < boards.size):
        return True
    return _on_snake(boards, env, x, y) or _food_colour(boards, env, x, y) not in (-1, snake)


@jit
def _move(boards: _Boards, env: int, snake: int, move: int) -> tuple[bool, bool]:
    """Whether the snake crashed, and whether it grew."""
    bodies, full = boards.bodies, boards.bodies.shape[2]
    x, y = bodies[env, snake, 0, 0] + _DX[move], bodies[env, snake, 0, 1] + _DY[move]
    crashed, grew = _is_deadly(boards, env, snake, x, y), False
    if x >= 0 and _food_colour(boards, env, x, y) == snake:
        boards.foods[env, snake], grew = _EATEN, boards.lengths[env, snake] < full
        boards.lengths[env, snake] += grew
    for index in range(boards.lengths[env, snake] - 1, 0, -1):
        for axis in range(2):
            bodies[env, snake, index, axis] = bodies[env, snake, index - 1, axis]
    bodies[env, snake, 0, 0], bodies[env, snake, 0, 1] = x, y
    return crashed, grew


@jit
def _advance(boards: _Boards, games: Games, envs: Ints, moves: Ints, max_steps: int) -> None:
    _, snakes, full, _ = boards.bodies.shape
    own = snakes // boards.players
    for match, env in enumerate(envs):
        game, crashes, ours, theirs, lead = games[env], 0, 0, 0, 0.0
        # Moving first is an advantage, so between two players it is drawn by lot.
        first = below(game, 2) * own if boards.players == 2 else 0
        for turn in range(snakes):
            snake = (first + turn) % snakes
            crashed, grew = _move(boards, env, snake, moves[match, snake])
            crashes |= crashed << snake // own  # a bit for each player
            lead += grew * (1 if snake < own else -1) / ((full - 1) * own)
            ours += boards.lengths[env, snake] * (snake < own)
            theirs += boards.lengths[env, snake] * (snake >= own)
        game.terminated = crashes > 0 or max(ours, theirs) == own * full
        if boards.players == 1:
            game.reward = lead
        else:
            game.terminated |= game.steps >= max_steps  # the result is final, so nothing follows
            margin = (crashes >> 1) - (crashes & 1) if crashes else ours - theirs
            game.reward, game.lead = np.sign(margin) * game.terminated, lead
            other = games[env + 1]
            other.reward, other.lead, other.terminated = -game.reward, -lead, game.terminated
        # Only now, so that no food appears in front of a snake that has yet to move.
        _replace_food(boards, env, game)


@jit
def _describe(boards: _Boards, games: Games, envs: Ints, sheet: Sheet) -> None:
    """Each player sees its own snakes first, in the first colours."""
    snakes, bodies, foods = boards.lengths.shape[1], boards.bodies, boards.foods
    for frame, seat in enumerate(envs):
        sheet.global_features[frame, 0] = games[seat].steps
        env, shift = seat - seat % boards.players, seat % boards.players * snakes // 2
        for colour in range(snakes):
            snake = (colour + shift) % snakes
            put(sheet, frame, HEAD, (bodies[env, snake, 0, 0], bodies[env, snake, 0, 1], colour))
        for colour in range(snakes):
            snake = (colour + shift) % snakes
            for i in range(1, boards.lengths[env, snake]):
                put(
                    sheet, frame, BODY, (bodies[env, snake, i, 0], bodies[env, snake, i, 1], colour)
                )
            put(sheet, frame, FOOD, (foods[env, snake, 0], foods[env, snake, 1], colour))


@jit
def _greedy(boards: _Boards, envs: Ints, moves: Ints) -> None:
    """Each snake takes the move that is safe now and ends nearest to its food."""
    for frame, seat in enumerate(envs):
        env = seat - seat % boards.players
        for own in range(moves.shape[1]):
            snake, best = seat % boards.players * moves.shape[1] + own, 2 * boards.size
            for move in range(4):
                x = boards.bodies[env, snake, 0, 0] + _DX[move]
                y = boards.bodies[env, snake, 0, 1] + _DY[move]
                distance = abs(x - boards.foods[env, snake, 0]) + abs(
                    y - boards.foods[env, snake, 1]
                )
                if distance < best and not _is_deadly(boards, env, snake, x, y):
                    moves[frame, own], best = move, distance
