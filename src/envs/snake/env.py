"""Snake as a `VecEnv`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from envs.batch import Actions, Ints
from envs.compiled import CompiledEnv, Games, Sheet
from envs.errors import require_among, require_positive, require_within
from envs.picture import GREEN, RED, WHITE, Canvas, faded
from envs.snake import rules, scripts, views
from envs.vector import ALL, Picture


class Snake(CompiledEnv):
    """Eat, grow, and keep off your own body. A full board wins."""

    def __init__(
        self,
        num_envs: int,
        *,
        grid_size: int = 20,
        walls: bool = False,
        observation: str = "entities",
        food_value: float | None = 0.3,
    ) -> None:
        """
        Args:
            walls: whether the edges kill instead of wrapping around.
            observation: `entities` comes with three turns, and `rays` and `planes` with four
                compass moves.
            food_value: learners see this for a meal, -1 for death and nothing else. With None
                they see the game's own reward, which is what scores always report.
        """
        require_within(4, 256, grid_size=grid_size)
        spaces = {"entities": views.ENTITY_SPACES, "rays": views.RAY_SPACES}
        spaces["planes"] = views.plane_spaces(grid_size)
        require_among(spaces, observation=observation)
        require_positive(food_value=food_value)
        cells = (np.int32, (grid_size**2,))
        arrays = {"trail": cells, "visits": cells}
        super().__init__(num_envs, spaces[observation], fields=rules.FIELDS, arrays=arrays)
        self.boards = rules.Boards(grid_size, walls, **self.arrays)
        self.egocentric, self.food_value = observation == "entities", food_value
        has_cycle = not walls or grid_size % 2 == 0
        self.baselines = ("greedy", "hamiltonian") if has_cycle else ("greedy",)

    def begin(self, envs: Ints) -> None:
        rules.begin(self.boards, self.games, envs)

    def advance(self, envs: Ints, actions: Actions) -> None:
        if self.egocentric:
            headings = (self.games["heading"][envs] + actions["turn"] - 1) % 4
        else:
            headings = actions["move"]
        rules.advance(self.boards, self.games, envs, headings)

    def room(self, envs: Ints) -> int:
        if not self.egocentric:
            return 0
        return int(self.games["length"][envs].sum()) + len(envs) * (rules.MAX_FOODS + 4)

    def describe(self, envs: Ints, sheet: Sheet) -> None:
        if not self.spaces.images:
            view = views.entities if self.egocentric else views.rays
            view(self.boards, self.games, envs, sheet)

    def images(self, envs: Ints) -> dict[str, NDArray[Any]]:
        if not self.spaces.images:
            return {}
        board = np.zeros((len(envs), *self.spaces.images["board"]), np.float32)
        views.planes(self.boards, self.games, envs, board)
        return {"board": board}

    def scripted(self, name: str, envs: slice = ALL) -> Actions:
        indices = self._indices[envs]
        headings = np.empty_like(indices)
        getattr(scripts, name)(self.boards, self.games, indices, headings)
        if self.egocentric:
            return {"turn": (headings - self.games["heading"][envs] + 1) % 4 % 3}
        return {"move": headings}

    def training_reward(self, games: Games) -> NDArray[np.float64]:
        if self.food_value is None:
            return super().training_reward(games)
        reward: NDArray[np.float64] = self.food_value * (games["hunger"] == 0) - games["died"]
        return reward

    def metrics(self, games: Games) -> dict[str, NDArray[Any]]:
        foods = games["length"] - rules.START_LENGTH
        return {
            "foods": foods,
            "steps_per_food": games["steps"] / np.where(foods > 0, foods, np.nan),
            "won": games["length"] == self.boards.size**2,
        }

    def render(self, env: int) -> Picture:
        game, size = self.games[env], self.boards.size
        canvas = Canvas(size, walls=self.boards.walls)
        for cell in game["food"][: game["food_count"]]:
            canvas.disc(cell % size, cell // size, RED)
        ticks = game["clock"] - np.arange(game["length"])
        ys, xs = np.divmod(self.boards.trail[env, ticks % size**2], size)
        body = list(zip(xs.tolist(), ys.tolist(), strict=True))
        for index in range(len(body) - 1, 0, -1):
            (x, y), ahead = body[index], body[index - 1]
            joined = abs(x - ahead[0]) + abs(y - ahead[1]) == 1
            canvas.box(x, y, faded(GREEN, 0.6 * index / len(body)), to=ahead if joined else None)
        canvas.box(*body[0], WHITE)
        return canvas.picture()
