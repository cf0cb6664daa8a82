"""Scripted players of Snake. Each writes a compass heading for every env."""

from envs.batch import Ints
from envs.compiled import Games
from envs.jit import jit
from envs.snake.rules import DOWN, DX, DY, LEFT, RIGHT, UP, Boards, frees_in, neighbour, segment


@jit
def greedy(boards: Boards, games: Games, envs: Ints, headings: Ints) -> None:
    """The move that survives this step and ends nearest to a food. Of equals, straight on."""
    size = boards.size
    for frame, env in enumerate(envs):
        game, best = games[env], 2 * size
        headings[frame] = game.heading
        for turn in (0, 3, 1):
            heading = (game.heading + turn) % 4
            cell = neighbour(boards, segment(boards, env, game, 0), DX[heading], DY[heading])
            if cell < 0 or frees_in(boards, env, game, cell) > 1:
                continue
            for slot in range(game.food_count):
                dx = abs(game.food[slot] % size - cell % size)
                dy = abs(game.food[slot] // size - cell // size)
                if not boards.walls:
                    dx, dy = min(dx, size - dx), min(dy, size - dy)
                if dx + dy < best:
                    headings[frame], best = heading, dx + dy


@jit
def hamiltonian(boards: Boards, games: Games, envs: Ints, headings: Ints) -> None:
    """Follow one cycle through every cell, which is slow and always wins."""
    size, middle = boards.size, boards.size // 2
    for frame, env in enumerate(envs):
        y, x = divmod(segment(boards, env, games[env], 0), size)
        if not boards.walls:  # a spiral around the torus
            headings[frame] = UP if (x + y - 2 * middle) % size == 0 else RIGHT
            continue
        # Rows to and fro, and back along the first column. The starting row must run to the right.
        row, onward, back = (size - 1 - y, DOWN, UP) if middle % 2 else (y, UP, DOWN)
        if x == 0 and row > 0:
            headings[frame] = back
        elif row % 2 == 0:
            headings[frame] = onward if x == size - 1 else RIGHT
        else:
            headings[frame] = onward if x == 1 and row < size - 1 else LEFT
