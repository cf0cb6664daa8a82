"""Snake for other libraries: `gymnasium.make("envs.snake.gym:Snake-v0", observation="rays")`."""

from typing import Any, ClassVar

import gymnasium
import numpy as np

from envs.batch import Batch, Floats
from envs.errors import require_among
from envs.snake.env import Snake
from envs.vector import Picture


class GymSnake(gymnasium.Env[Floats, np.int64]):
    """One game, with the game's own reward. The info of its last step holds its figures."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 20}  # type: ignore[misc]

    def __init__(
        self,
        grid_size: int = 20,
        walls: bool = False,
        observation: str = "rays",
        render_mode: str | None = None,
    ) -> None:
        require_among(("rays", "planes"), observation=observation)
        require_among(self.metadata["render_modes"], render_mode=render_mode)
        self.game = Snake(1, grid_size=grid_size, walls=walls, observation=observation)
        self.render_mode, spaces = render_mode, self.game.spaces
        shape = spaces.images.get("board", (len(spaces.global_features),))
        self.observation_space = gymnasium.spaces.Box(-1 if spaces.images else 0, 1, shape)
        self.action_space = gymnasium.spaces.Discrete(4)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed, options=options)
        return _view(self.game.reset(self.np_random.integers(1 << 64, size=1, dtype=np.uint64))), {}

    def step(self, action: np.int64) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        step = self.game.step({"move": np.array([action], np.int64)})
        info = {name: float(x[0]) for name, x in step.metrics.items() if not np.isnan(x[0])}
        flags = bool(step.terminated[0]), bool(step.truncated[0])
        return _view(step.final or step.obs), float(step.reward[0]), *flags, info

    def render(self) -> Picture | None:
        return self.game.render(0) if self.render_mode else None


def _view(batch: Batch) -> Floats:
    return batch.images.get("board", batch.global_features)[0]  # type: ignore[no-any-return]


gymnasium.register("Snake-v0", entry_point=f"{__name__}:GymSnake")
