"""Tasks in a continuous plane."""

import numpy as np

from envs.batch import Actions, Ints
from envs.errors import require_positive, require_within
from envs.jit import jit
from envs.spaces import Categorical, Spaces
from envs.table import EMPTY, Numbers, Table, TableEnv

VEHICLE, MINE, TARGET = range(3)
_POSITION = ("x_pos", "y_pos")


class MoveToOrigin(TableEnv):
    """Fly from the unit circle to the origin in 32 steps. Pays each step's gain in distance."""

    view = (-1.2, 25, 0.1)
    _THRUST = np.array([0.01, 0.001, 0, -0.001, -0.01])

    def __init__(self, num_envs: int) -> None:
        def thruster(plus: str, minus: str) -> Categorical:
            return Categorical(
                (f"100% {plus}", f"10% {plus}", "hold", f"10% {minus}", f"100% {minus}")
            )

        spaces = Spaces(
            entities={"Spaceship": (*_POSITION, "x_velocity", "y_velocity", "step")},
            actions={
                "horizontal_thruster": thruster("right", "left"),
                "vertical_thruster": thruster("up", "down"),
            },
        )
        super().__init__(num_envs, spaces, slots=1)

    def deal(self, table: Table) -> None:
        angle = 2 * np.pi * table.random()
        table.kinds[:], table.features[:, 0, :2] = 0, np.hstack([np.cos(angle), np.sin(angle)])

    def play(self, table: Table, actions: Actions) -> None:
        ship = table.features[:, 0]
        before = np.hypot(ship[:, 0], ship[:, 1])
        ship[:, 2] += self._THRUST[actions["horizontal_thruster"]]
        ship[:, 3] += self._THRUST[actions["vertical_thruster"]]
        ship[:, :2] += ship[:, 2:4]
        ship[:, 4] += 1
        table.end(before - np.hypot(ship[:, 0], ship[:, 1]), ship[:, 4] == 32)

    def marks(self, env: int) -> list[tuple[int, Numbers]]:
        return [(EMPTY, np.zeros(2)), *super().marks(env)]


class Minefield(TableEnv):
    """Drive to within 5 of the target, for 1, without coming within 5 of a mine."""

    def __init__(
        self,
        num_envs: int,
        *,
        max_mines: int = 10,
        max_steps: int = 200,
        translate: bool = False,
        width: float = 200.0,
    ) -> None:
        """
        Args:
            max_mines: a mine that would lie within 15 of anything is left out.
            translate: show mines and the target relative to the vehicle.
        """
        require_within(0, 10_000, max_mines=max_mines)
        require_positive(max_steps=max_steps, width=width)
        spaces = Spaces(
            entities={
                "Vehicle": (*_POSITION, "direction", "step"),
                "Mine": _POSITION,
                "Target": _POSITION,
            },
            actions={"move": Categorical(("turn left", "move forward", "turn right"))},
        )
        super().__init__(num_envs, spaces, slots=2 + max_mines, max_steps=max_steps)
        self.translate, self.width, self.view = translate, width, (-0.6 * width, 25, 0.05 * width)

    def deal(self, table: Table) -> None:
        games, slots = table.kinds.shape
        table.features[:, :, :2] = (
            table.random(2 * slots).reshape(games, slots, 2) - 0.5
        ) * self.width
        table.features[:, 0, 2] = 2 * np.pi * table.random()[:, 0]
        table.kinds[:, :2] = VEHICLE, TARGET
        _lay_mines(table.kinds, table.features)
        if self.translate:
            table.features[:, 1:, :2] -= table.features[:, :1, :2]

    def play(self, table: Table, actions: Actions) -> None:
        vehicle, others, move = table.features[:, 0], table.features[:, 1:, :2], actions["move"]
        stride = 3 * (move == 1) * np.array([np.cos(vehicle[:, 2]), np.sin(vehicle[:, 2])])
        vehicle[:, :2] += stride.T
        vehicle[:, 2] = (vehicle[:, 2] + (move - 1) * np.pi / 8) % (2 * np.pi)
        vehicle[:, 3] += 1
        if self.translate:
            others -= stride.T[:, None]
        x, y = (others if self.translate else others - vehicle[:, None, :2]).T
        near = (x * x + y * y < 5**2).T & (table.kinds[:, 1:] != EMPTY)
        table.end(near[:, 0], near.any(1))

    def marks(self, env: int) -> list[tuple[int, Numbers]]:
        (_, own), *others = super().marks(env)
        return [(VEHICLE, own), *[(kind, at + own * self.translate) for kind, at in others]]


@jit
def _lay_mines(kinds: Ints, features: Numbers) -> None:
    for game in range(len(kinds)):
        for slot in range(2, kinds.shape[1]):
            kinds[game, slot] = MINE
            for other in range(slot):
                dx = features[game, slot, 0] - features[game, other, 0]
                dy = features[game, slot, 1] - features[game, other, 1]
                if kinds[game, other] != EMPTY and dx * dx + dy * dy < 15**2:
                    kinds[game, slot] = EMPTY
