"""The base of envs whose state is their entities: rules are a few lines of NumPy on a table."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from envs.batch import Actions, Batch, Bools, Ints
from envs.compiled import CompiledEnv, Games, Sheet, put_bare
from envs.jit import jit
from envs.picture import PALETTE, WHITE, Canvas
from envs.spaces import Spaces
from envs.streams import fold, to_unit
from envs.vector import Picture

EMPTY = -1
Numbers = NDArray[np.float64]


class Table(NamedTuple):
    """The state of n games. A frame lists the slots that are not `EMPTY`, in order."""

    games: Games  # [n]; fields named like global features are shown as those
    kinds: Ints  # [n, slots]
    features: Numbers  # [n, slots, features]

    def random(self, count: int = 1) -> Numbers:
        """[n, count] numbers in [0, 1) from each game's own generator."""
        keys = fold(self.games["key"][:, None], np.arange(count + 1, dtype=np.uint64))
        self.games["key"] = keys[:, 0]
        numbers: Numbers = to_unit(keys[:, 1:])
        return numbers

    def below(self, bound: int, count: int = 1) -> Ints:
        """[n, count] whole numbers in [0, bound)."""
        return (self.random(count) * bound).astype(np.int64)

    def shuffled(self, count: int) -> Ints:
        """[n, count] the numbers below `count`, in a random order."""
        return self.random(count).argsort(1)

    def end(self, reward: NDArray[np.generic] | float, ended: Bools | bool = True) -> None:
        """Pay a reward, and terminate the games that have `ended`."""
        self.games["reward"], self.games["terminated"] = reward, ended


def nth(marked: Bools, positions: Ints) -> tuple[Ints, Ints]:
    """The index into a table of each game's marked slot at a position, as a selection gives it."""
    return np.arange(len(marked)), (marked.cumsum(1) > positions[:, None]).argmax(1)


class TableEnv(CompiledEnv):
    """Unless `choices` is overridden, the entity in slot 0 takes every action."""

    hidden: tuple[int, ...] | None = None  # kinds that actors cannot see
    # For a picture by the first two features: the lowest coordinate, the cells and a cell's size.
    view: tuple[float, int, float] | None = None

    def __init__(
        self,
        num_envs: int,
        spaces: Spaces,
        *,
        slots: int,
        fields: Mapping[str, DTypeLike] | None = None,
        max_steps: int | None = None,
    ) -> None:
        shown = dict.fromkeys(spaces.global_features, np.float64)
        arrays = {"kinds": (np.int64, (slots,)), "features": (np.float64, (slots, spaces.width))}
        fields = {**shown, **(fields or {})}
        super().__init__(num_envs, spaces, fields=fields, arrays=arrays, max_steps=max_steps)
        self.table = Table(self.games, **self.arrays)

    @abstractmethod
    def deal(self, table: Table) -> None:
        """Set up new episodes on a table whose slots are empty and whose features are 0."""

    @abstractmethod
    def play(self, table: Table, actions: Actions) -> None:
        """Play one step."""

    def begin(self, envs: Ints) -> None:
        fresh = Table._make(array[envs] for array in self.table)
        fresh.kinds[:], fresh.features[:] = EMPTY, 0
        for name in self.spaces.global_features:
            fresh.games[name] = 0
        self.deal(fresh)
        for array, rows in zip(self.table, fresh, strict=True):
            array[envs] = rows

    def advance(self, envs: Ints, actions: Actions) -> None:
        self.play(Table._make(array[envs[0] : envs[-1] + 1] for array in self.table), actions)

    def room(self, envs: Ints) -> int:
        return int(len(envs) * self.table.kinds.shape[1])

    def describe(self, envs: Ints, sheet: Sheet) -> None:
        _describe(self.table.kinds, self.table.features, envs, sheet)
        for column, name in enumerate(self.spaces.global_features):
            sheet.global_features[:, column] = self.games[name][envs]

    def frames(self, envs: Ints) -> Batch:
        batch = super().frames(envs)
        if self.hidden is None:
            return batch
        visible = ~np.isin(batch.entities.kinds, self.hidden)
        return batch._replace(entities=batch.entities._replace(visible=visible))

    def render(self, env: int) -> Picture | None:
        if self.view is None:
            return None
        lowest, cells, size = self.view
        canvas = Canvas(cells)
        for kind, (x, y) in self.marks(env):
            colour = WHITE if kind == EMPTY else PALETTE[kind]
            canvas.disc((x - lowest) / size, (y - lowest) / size, colour)
        return canvas.picture()

    def marks(self, env: int) -> list[tuple[int, Numbers]]:
        """The kind and position of each thing to draw. `EMPTY` is drawn white."""
        slots = zip(self.table.kinds[env], self.table.features[env, :, :2], strict=True)
        return [(kind, position) for kind, position in slots if kind != EMPTY]


@jit
def _describe(kinds: Ints, features: Numbers, envs: Ints, sheet: Sheet) -> None:
    for frame, env in enumerate(envs):
        for slot in range(kinds.shape[1]):
            if kinds[env, slot] != EMPTY:
                row = put_bare(sheet, frame, kinds[env, slot])
                for column in range(features.shape[2]):
                    sheet.features[row, column] = features[env, slot, column]
