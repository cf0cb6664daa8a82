"""What a policy sees of Snake. Views restate the board; none of them plans."""

from envs.batch import Floats, Ints
from envs.compiled import Games, Sheet, put
from envs.jit import jit
from envs.snake.rules import DX, DY, Boards, food_slot, frees_in, neighbour, segment
from envs.spaces import Categorical, Spaces

HEAD, BODY, FOOD, WALL = range(4)
_RAYS = {
    "up": (0, 1),
    "up_right": (1, 1),
    "right": (1, 0),
    "down_right": (1, -1),
    "down": (0, -1),
    "down_left": (-1, -1),
    "left": (-1, 0),
    "up_left": (-1, 1),
}
_RAY_STEPS = tuple(_RAYS.values())

ENTITY_SPACES = Spaces(
    entities={
        "Head": ("x", "y", "length", "hunger"),
        "Body": ("x", "y", "frees_in", "dx", "dy"),
        "Food": ("x", "y"),
        "Wall": ("x", "y"),
    },
    actions={"turn": Categorical(("left", "straight", "right"))},
)
_COMPASS = {"move": Categorical(("up", "right", "down", "left"), is_global=True)}
PLANES = ("head", "body", "food", "heading_x", "heading_y", "hunger")
RAY_SPACES = Spaces(
    global_features=tuple(f"{seen}_{ray}" for ray in _RAYS for seen in ("food", "body")),
    actions=_COMPASS,
)


def plane_spaces(size: int) -> Spaces:
    """The board as an image."""
    return Spaces(images={"board": (size, size, len(PLANES))}, actions=_COMPASS)


@jit
def entities(boards: Boards, games: Games, envs: Ints, sheet: Sheet) -> None:
    """Every segment and food as seen from the head: y points ahead and x to its right."""
    size = boards.size
    for frame, env in enumerate(envs):
        game = games[env]
        head_y, head_x = divmod(segment(boards, env, game, 0), size)
        put(sheet, frame, HEAD, (0, 0, game.length, game.hunger))
        # Walking down the body spares two divisions a segment, which halves the cost of a frame.
        x = y = last_x = last_y = 0
        cell, tick = head_y * size + head_x, game.clock % size**2
        for index in range(1, game.length):
            tick = tick - 1 if tick else size**2 - 1
            gap, cell = cell - boards.trail[env, tick], boards.trail[env, tick]
            dx, dy = _turned(game.heading, *_unit_step(gap, size))
            x, y = _wrapped(boards, last_x - dx), _wrapped(boards, last_y - dy)
            put(sheet, frame, BODY, (x, y, game.length - index, dx, dy))
            last_x, last_y = x, y
        for slot in range(game.food_count):
            food_y, food_x = divmod(game.food[slot], size)
            x, y = _turned(game.heading, food_x - head_x, food_y - head_y)
            put(sheet, frame, FOOD, (_wrapped(boards, x), _wrapped(boards, y)))
        if boards.walls:
            for x, y in (
                (0, size - head_y),
                (size - head_x, 0),
                (0, -1 - head_y),
                (-1 - head_x, 0),
            ):
                put(sheet, frame, WALL, _turned(game.heading, x, y))


@jit
def rays(boards: Boards, games: Games, envs: Ints, sheet: Sheet) -> None:
    """Along 8 rays, the distance over `size - 1` to a food and to the body or a wall, else 0."""
    for frame, env in enumerate(envs):
        game = games[env]
        head = segment(boards, env, game, 0)
        for ray, (dx, dy) in enumerate(_RAY_STEPS):
            for distance in range(boards.size - 1, 0, -1):  # nearer things overwrite farther ones
                cell = neighbour(boards, head, dx * distance, dy * distance)
                if cell < 0 or frees_in(boards, env, game, cell) > 0:
                    sheet.global_features[frame, 2 * ray + 1] = distance / (boards.size - 1)
                elif food_slot(game, cell) >= 0:
                    sheet.global_features[frame, 2 * ray] = distance / (boards.size - 1)


@jit
def planes(boards: Boards, games: Games, envs: Ints, image: Floats) -> None:
    """Fill in `PLANES` on zeros, with the top row first. The body fades from 1 towards its tail."""
    size = boards.size
    for frame, env in enumerate(envs):
        game = games[env]
        for index in range(game.length):
            y, x = divmod(segment(boards, env, game, index), size)
            image[frame, size - 1 - y, x, min(index, 1)] = 1 - index / game.length
        for slot in range(game.food_count):
            y, x = divmod(game.food[slot], size)
            image[frame, size - 1 - y, x, 2] = 1
        image[frame, :, :, 3], image[frame, :, :, 4] = DX[game.heading], DY[game.heading]
        image[frame, :, :, 5] = game.hunger / (2 * size**2)


@jit
def _turned(heading: int, x: int, y: int) -> tuple[int, int]:
    return x * DY[heading] - y * DX[heading], x * DX[heading] + y * DY[heading]


@jit
def _unit_step(gap: int, size: int) -> tuple[int, int]:
    """The move between neighbouring cells whose numbers differ by `gap`."""
    sign = 1 if gap > 0 else -1
    if abs(gap) < size:
        return (sign if abs(gap) == 1 else -sign), 0
    return 0, (sign if abs(gap) == size else -sign)


@jit
def _wrapped(boards: Boards, offset: int) -> int:
    """The shortest way round. Exactly opposite counts as ahead, or to the right."""
    if boards.walls:
        return offset
    if 2 * offset > boards.size:
        return offset - boards.size
    return offset + boards.size if 2 * offset <= -boards.size else offset
