"""The replay. Each frame is stored once, with a link to the one that followed it."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from agents.frames import Frames
from agents.learner import State, nested, part
from agents.replay.config import ReplayConfig
from agents.replay.priorities import SumTree
from agents.replay.shelf import Shelf
from envs.batch import Bools, Floats, Ints
from envs.errors import require
from envs.jit import array_jit
from envs.streams import fold, to_unit
from envs.trees import leaves, tree_map

UNKNOWN, ENDED = -1, -2  # in place of a slot: what followed is not stored, or nothing did
Notes = dict[str, Floats]  # an algorithm's own figures for each frame, which it may revise
_PIECE_BYTES = 1 << 27  # writing one takes twice this beside the replay


class Moves(NamedTuple):
    """What was done in some frames. The last frame of a truncated episode has no move."""

    load: Ints
    choice: Ints
    reward: Floats
    terminated: Bools
    previous: Ints  # the number of the frame before it in its episode, or `UNKNOWN`


class Window(NamedTuple):
    """The value of a frame is about `gain + discount * value(ahead)`."""

    gain: Floats
    discount: Floats  # 0 where the episode terminated
    ahead: Ints


class Replay:
    """A frame can be drawn once its outcome is known. What follows it is newer, so outlasts it."""

    def __init__(
        self,
        config: ReplayConfig,
        like: Frames[np.ndarray],
        notes: Mapping[str, tuple[int, ...]],
        memory: int,
    ) -> None:
        """`like` are typical frames, `notes` are shapes, and `memory` is in bytes."""
        self.config, self._memory, capacity = config, memory, config.capacity
        self._others = capacity * (
            40 + 10 * config.prioritised + 4 * sum(map(math.prod, notes.values()))
        )
        self._shelf = Shelf(like, capacity, self._reserve)
        types: Any = np.int64, np.int64, np.float32, np.bool_, np.int64
        self.moves = Moves(*[np.zeros(capacity, x) for x in types])
        self.notes: Notes = {
            k: np.zeros((capacity, *shape), np.float32) for k, shape in notes.items()
        }
        self.usable = 0  # frames that can be drawn
        self._next = np.full(capacity, UNKNOWN)
        self._tree, self._highest = SumTree(capacity) if config.prioritised else None, 1.0
        self._cuts = [0]  # the numbers at which pieces begin

    @property
    def count(self) -> int:
        """How many frames were ever added. Frame number i has the slot i modulo the capacity."""
        return self._shelf.count

    @property
    def size(self) -> int:
        """How many slots are taken."""
        return min(self.count, self.config.capacity)

    @property
    def bytes(self) -> int:
        """What it takes when full, with frames of the present size."""
        return self._shelf.bytes + self._others

    def add(self, frames: Frames[np.ndarray], moves: Moves, notes: Notes) -> None:
        """Store frames in place of the oldest. New ones have the highest priority so far."""
        slots = self._shelf.put(frames, len(moves.load))
        for stored, new in zip(leaves(self.moves), moves, strict=True):
            stored[slots] = new
        for name, values in notes.items():
            self.notes[name][slots] = values
        known, lost = _link(
            self._next, slots, moves.terminated, moves.previous, self.count - self.size
        )
        self.usable += len(known) - lost
        if self._tree:
            self._tree.set(slots, np.zeros(len(slots)))
            self._tree.set(known, np.full(len(known), self._highest))

    def frames(self, slots: Ints) -> Frames[np.ndarray]:
        """Those in some slots."""
        return self._shelf.take(slots)

    def draw(self, key: np.uint64, count: int, beta: float) -> tuple[Ints, Floats]:
        """Slots, and the weights that undo their priorities to the power `beta`, at most 1."""
        if not self._tree:
            return self.draw_evenly(key, count), np.ones(count, np.float32)
        slots = self._tree.draw(key, count)
        priorities = self._tree.leaves.take(slots)
        return slots, ((priorities.min() / priorities) ** beta).astype(np.float32)

    def draw_evenly(self, key: np.uint64, count: int) -> Ints:
        """Slots, whatever their priorities."""
        assert self.usable
        return _draw_evenly(self._next, self.size, key, count)

    def prioritise(self, slots: Ints, errors: Floats) -> None:
        """Take the latest errors of some frames."""
        if self._tree and np.isfinite(errors).all():  # or else the learner will say so
            priorities = (np.abs(errors, dtype=float) + self.config.epsilon) ** self.config.alpha
            self._tree.set(slots, priorities)
            self._highest = max(self._highest, priorities.max())

    def window(self, slots: Ints, steps: int, gamma: float) -> Window:
        """Up to `steps` rewards from each slot on: fewer where its episode or the replay ends."""
        return Window(*_window(self._next, self.moves.reward, slots, steps, gamma))

    def path(self, slots: Ints, steps: int) -> Ints:
        """[steps + 1, slots] each slot and those that follow it, then `ENDED` or `UNKNOWN`."""
        return _path(self._next, slots, steps)

    def pieces(self) -> list[str]:
        """See `Archive`. Frames added since the last call make new pieces."""
        most = max(self.config.capacity * _PIECE_BYTES // self.bytes, 1)
        cuts = sorted({*self._cuts, *range(self._cuts[-1], self.count, most), self.count})
        self._cuts = cuts[max(bisect_right(cuts, self.count - self.size) - 1, 0) :]
        return [f"replay-{start:013d}-{stop:013d}" for start, stop in pairwise(self._cuts)]

    def piece(self, name: str) -> State:
        """See `Archive`. It lacks any frames that were replaced before it was written."""
        start, stop = _bounds(name)
        slots = np.arange(max(start, self.count - self.size), stop) % self.config.capacity
        arrays = leaves((self.frames(slots), [x.take(slots) for x in self.moves]))
        return {str(i): torch.from_numpy(x) for i, x in enumerate(arrays)}

    def state(self) -> State:
        """All that is not in a piece."""
        own = self.notes | ({"priorities": self._tree.leaves} if self._tree else {})
        state = {name: torch.tensor(x[: self.size]) for name, x in own.items()}
        return nested(
            "replay",
            state
            | {
                "highest": torch.tensor(self._highest, dtype=torch.float64),
                "count": torch.tensor(self.count),
            },
        )

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Fill an empty replay from `state` and its pieces."""
        like, own = (self.frames(np.zeros(0, np.int64)), self.moves), part("replay", state)
        for name in sorted({key.partition(".")[0] for key in state if key.startswith("replay-")}):
            saved = part(name, state)
            arrays = iter([saved[str(i)].numpy() for i in range(len(saved))])
            frames, moves = tree_map(lambda _, arrays=arrays: next(arrays), like)
            start, stop = _bounds(name)
            if not self.count:
                self._shelf.begin_at(stop - len(moves.load))
            self.add(frames, moves, {})
            self._cuts += [start, stop]
        if self.count != int(own["count"]):
            raise ValueError("part of its replay is missing")
        for name, values in self.notes.items():
            values[: self.size] = own[name].numpy()
        if self._tree:
            self._tree.set(np.arange(self.size), own["priorities"].numpy())
        self._highest = own["highest"].item()

    def _reserve(self, frames: int) -> None:
        needed, capacity = frames + self._others, self.config.capacity
        require(
            needed <= self._memory,
            f"replay.capacity={capacity:,} needs {needed / 2**30:,.1f} GiB for such frames, "
            f"and there are {self._memory / 2**30:,.1f} GiB for each thread: lower it, or threads",
        )


def _bounds(piece: str) -> tuple[int, int]:
    _, start, stop = piece.split("-")
    return int(start), int(stop)


@array_jit
def _link(
    following: Ints, slots: Ints, terminated: Bools, previous: Ints, oldest: int
) -> tuple[Ints, int]:
    """Returns the slots whose outcome is now known, and how many such were replaced."""
    known, count, lost = np.empty(2 * len(slots), np.int64), 0, 0
    for i, slot in enumerate(slots):
        lost += following[slot] != UNKNOWN
        following[slot] = ENDED if terminated[i] else UNKNOWN
        if terminated[i]:
            known[count], count = slot, count + 1
        if previous[i] >= oldest:
            known[count], count = previous[i] % len(following), count + 1
            following[previous[i] % len(following)] = slot
    return known[:count], lost


@array_jit
def _draw_evenly(following: Ints, size: int, key: np.uint64, count: int) -> Ints:
    slots, filled, attempt = np.empty(count, np.int64), 0, 0
    while filled < count:
        slots[filled] = int(to_unit(fold(key, np.uint64(attempt))) * size)
        filled, attempt = filled + (following[slots[filled]] != UNKNOWN), attempt + 1
    return slots


@array_jit
def _window(
    following: Ints, reward: Floats, slots: Ints, steps: int, gamma: float
) -> tuple[Floats, Floats, Ints]:
    gain = np.zeros(len(slots), np.float32)
    discount = np.ones(len(slots), np.float32)
    ahead = slots.copy()
    for _ in range(steps):
        for i, slot in enumerate(ahead):
            if following[slot] != UNKNOWN:
                gain[i] += discount[i] * reward[slot]
                discount[i] *= gamma * (following[slot] != ENDED)
                ahead[i] = slot if following[slot] == ENDED else following[slot]
    return gain, discount, ahead


@array_jit
def _path(following: Ints, slots: Ints, steps: int) -> Ints:
    path = np.empty((steps + 1, len(slots)), np.int64)
    path[0] = slots
    for step in range(steps):
        for i, slot in enumerate(path[step]):
            path[step + 1, i] = following[slot] if slot >= 0 else slot
    return path
