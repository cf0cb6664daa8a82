"""Tasks in which a player selects entities."""

import numpy as np

from envs.batch import Actions, Choice, Entities, Ints, leading
from envs.errors import require, require_within
from envs.spaces import SelectEntity, Spaces
from envs.table import EMPTY, Table, TableEnv, nth

THING, PLAYER = range(2)
_MOST = 100_000  # things in a game


class CherryPick(TableEnv):
    """Pick half the cherries, each paying its quality. The better half adds up to 1."""

    def __init__(self, num_envs: int, *, num_cherries: int = 32) -> None:
        require_within(2, _MOST, num_cherries=num_cherries)
        require(num_cherries % 2 == 0, f"num_cherries must be even, not {num_cherries}")
        spaces = Spaces(
            entities={"Cherry": ("quality",), "Player": ()}, actions={"Pick Cherry": SelectEntity()}
        )
        super().__init__(num_envs, spaces, slots=1 + num_cherries)
        self.picks = num_cherries // 2

    def deal(self, table: Table) -> None:
        radius = np.sqrt(-2 * np.log1p(-table.random(2 * self.picks)))  # Box and Muller's normals
        quality = radius * np.cos(2 * np.pi * table.random(2 * self.picks))
        best = np.sort(quality)[:, self.picks :].sum(1, keepdims=True)
        table.kinds[:, 0], table.kinds[:, 1:] = PLAYER, THING
        table.features[:, 1:, 0] = quality + (1 - best) / self.picks

    def play(self, table: Table, actions: Actions) -> None:
        picked = nth(table.kinds == THING, actions["Pick Cherry"])
        table.kinds[picked] = EMPTY
        table.end(table.features[picked][:, 0], table.games["steps"] == self.picks)

    def choices(self, envs: Ints, entities: Entities) -> dict[str, Choice]:
        cherries = entities.where(entities.kinds == THING)
        return {"Pick Cherry": Choice(leading(len(envs)), targets=cherries)}


class PickMatchingBalls(TableEnv):
    """Pick balls until one differs. Pays the run of one colour over the commonest one's count."""

    def __init__(
        self, num_envs: int, *, max_balls: int = 32, one_hot: bool = True, randomize: bool = True
    ) -> None:
        """
        Args:
            one_hot: show the colour as six flags, rather than as its number six times.
            randomize: deal from 3 to `max_balls` balls.
        """
        require_within(3, _MOST, max_balls=max_balls)
        ball = (*[f"color{colour}" for colour in range(6)], "selected")
        spaces = Spaces(
            entities={"Ball": ball, "Player": ()}, actions={"Pick Ball": SelectEntity()}
        )
        super().__init__(num_envs, spaces, slots=1 + max_balls, fields={"colour": int, "most": int})
        self.max_balls, self.one_hot, self.randomize = max_balls, one_hot, randomize

    def deal(self, table: Table) -> None:
        colours = table.below(6, self.max_balls)[:, :, None]
        count = 3 + table.below(self.max_balls - 2) if self.randomize else self.max_balls
        table.kinds[:, 0] = PLAYER
        table.kinds[:, 1:] = np.where(np.arange(self.max_balls) < count, THING, EMPTY)
        flags = (colours == np.arange(6)) & (table.kinds[:, 1:, None] == THING)
        table.features[:, 1:, :6] = flags if self.one_hot else colours
        table.games["most"] = flags.sum(1).max(1)

    def play(self, table: Table, actions: Actions) -> None:
        games, left = table.games, (table.kinds == THING) & (table.features[:, :, 6] == 0)
        picked = nth(left, actions["Pick Ball"])
        table.features[(*picked, 6)] = 1
        shown = table.features[picked][:, :6]
        colour = shown.argmax(1) if self.one_hot else shown[:, 0]
        games["colour"] = np.where(games["steps"] == 1, colour, games["colour"])
        differs, took_all = colour != games["colour"], left.sum(1) == 1
        table.end(
            np.where(took_all, 1, differs * (games["steps"] - 1) / games["most"]),
            differs | took_all,
        )

    def choices(self, envs: Ints, entities: Entities) -> dict[str, Choice]:
        left = entities.where((entities.kinds == THING) & (entities.features[:, 6] == 0))
        return {"Pick Ball": Choice(leading(len(envs)), targets=left)}
