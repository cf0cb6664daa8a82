"""Tasks on a grid."""

import numpy as np

from envs.batch import Actions, Choice, Entities, Ints
from envs.errors import require, require_positive, require_within
from envs.spaces import Categorical, SelectEntity, Spaces
from envs.table import EMPTY, Numbers, Table, TableEnv, nth

_MOVES = np.array([(0, 1), (0, -1), (-1, 0), (1, 0), (0, 0)])  # up, down, left, right, stay


class TreasureHunt(TableEnv):
    """Walk to five treasures, for 1 each, past five traps. The walker is the global features."""

    TRAP, TREASURE = range(2)
    view = (-10, 21, 1)

    def __init__(self, num_envs: int, *, max_steps: int = 200) -> None:
        require_positive(max_steps=max_steps)
        position = ("x_pos", "y_pos")
        spaces = Spaces(
            entities={"Trap": position, "Treasure": position},
            global_features=position,
            actions={"move": Categorical(("up", "down", "left", "right"), is_global=True)},
        )
        super().__init__(num_envs, spaces, slots=10, max_steps=max_steps)

    def deal(self, table: Table) -> None:
        cells = table.shuffled(120)[:, :10]
        table.kinds[:, :5], table.kinds[:, 5:] = self.TRAP, self.TREASURE
        table.features[:] = np.dstack(np.divmod(cells + (cells >= 60), 11)) - 5  # skips the origin

    def play(self, table: Table, actions: Actions) -> None:
        here = table.kinds != EMPTY
        for axis, name in enumerate(self.spaces.global_features):
            table.games[name] = (table.games[name] + _MOVES[actions["move"], axis]).clip(-10, 10)
            here &= table.features[:, :, axis] == table.games[name][:, None]
        found, trapped = here[:, 5:], here[:, :5].any(1)
        table.kinds[:, 5:][found] = EMPTY
        table.end(found.any(1), trapped | (table.kinds[:, 5:] == EMPTY).all(1))

    def marks(self, env: int) -> list[tuple[int, Numbers]]:
        walker = np.array([self.games[name][env] for name in self.spaces.global_features])
        return [*super().marks(env), (EMPTY, walker)]


class MineSweeper(TableEnv):
    """Robots defuse the mines next to them, and die on one. Clearing all mines pays 1."""

    MINE, ROBOT, CANNON = range(3)

    def __init__(
        self,
        num_envs: int,
        *,
        width: int = 6,
        height: int = 6,
        nmines: int = 5,
        nrobots: int = 2,
        orbital_cannon: bool = False,
        cooldown_period: int = 5,
        max_steps: int = 200,
    ) -> None:
        """
        Args:
            orbital_cannon: adds a cannon that must remove a mine or a robot whenever it has cooled
                down for `cooldown_period` steps.
        """
        require_within(1, 256, width=width, height=height)
        require_positive(nmines=nmines, nrobots=nrobots, max_steps=max_steps)
        require_within(0, 10**6, cooldown_period=cooldown_period)
        require(nmines + nrobots <= width * height, "nmines and nrobots do not fit on the board")
        spaces = Spaces(
            entities={"Mine": ("x", "y"), "Robot": ("x", "y"), "Orbital Cannon": ("cooldown",)},
            actions={
                "Move": Categorical(("Up", "Down", "Left", "Right", "Defuse Mines")),
                "Fire Orbital Cannon": SelectEntity(),
            },
        )
        super().__init__(num_envs, spaces, slots=nmines + nrobots + 1, max_steps=max_steps)
        self.size, self.view = np.array([width, height]), (0, max(width, height), 1)
        self.mines, self.robots = slice(0, nmines), slice(nmines, -1)
        self.has_cannon, self.cooldown = orbital_cannon, cooldown_period

    def deal(self, table: Table) -> None:
        cells = table.shuffled(self.size.prod())[:, : table.kinds.shape[1] - 1]
        table.kinds[:, self.mines], table.kinds[:, self.robots] = self.MINE, self.ROBOT
        table.features[:, :-1] = np.dstack(np.divmod(cells, self.size[1]))
        if self.has_cannon:
            table.kinds[:, -1], table.features[:, -1, 0] = self.CANNON, self.cooldown

    def play(self, table: Table, actions: Actions) -> None:
        mines, robots = table.kinds[:, self.mines], table.kinds[:, self.robots]
        moves, at = np.zeros_like(robots), table.features[:, self.robots]
        moves[robots != EMPTY] = actions["Move"]
        at[:] = (at + _MOVES[moves]).clip(0, self.size - 1)
        defusing = (robots != EMPTY) & (moves == 4)
        if self.has_cannon:
            self._fire(table, actions["Fire Orbital Cannon"])
        distance = np.abs(at[:, :, None] - table.features[:, None, self.mines]).sum(3)
        mines[((distance <= 1) & defusing[:, :, None]).any(1)] = EMPTY
        robots[((distance == 0) & (mines != EMPTY)[:, None]).any(2)] = EMPTY
        cleared = (mines == EMPTY).all(1)
        table.end(cleared, cleared | (robots == EMPTY).all(1))

    def _fire(self, table: Table, targets: Ints) -> None:
        cooldown = table.features[:, -1, 0]
        firing = np.flatnonzero(cooldown == 0)
        table.kinds[firing, nth(table.kinds[firing] != EMPTY, targets)[1]] = EMPTY
        cooldown[:] = np.where(cooldown == 0, self.cooldown, cooldown - 1)

    def choices(self, envs: Ints, entities: Entities) -> dict[str, Choice]:  # noqa: ARG002
        is_robot, is_cannon = entities.kinds == self.ROBOT, entities.kinds == self.CANNON
        after = entities.features[is_robot, None] + _MOVES
        allowed = ((after >= 0) & (after < self.size)).all(2)
        ready = entities.where(is_cannon & (entities.features[:, 0] == 0))
        targets = entities.where(np.repeat(ready.counts > 0, entities.counts) & ~is_cannon)
        return {
            "Move": Choice(entities.where(is_robot), allowed),
            "Fire Orbital Cannon": Choice(ready, targets=targets),
        }

    def marks(self, env: int) -> list[tuple[int, Numbers]]:
        return [(kind, at) for kind, at in super().marks(env) if kind != self.CANNON]
