"""Steps envs that were written one at a time as one `VecEnv`."""

import json
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from envs.batch import Actions, Batch, Bools
from envs.classes import blaming, describe
from envs.episodes import Episodes, tabulate
from envs.errors import EnvError
from envs.hosting.adapter import Adapter, Guest, Move, Outcome, Shown
from envs.hosting.generators import GlobalGenerators
from envs.streams import Keys, fold
from envs.trees import leaves
from envs.validation import check_options
from envs.vector import ALL, Picture, Snapshot, Step, VecEnv

LONGEST_REPLAY = 10_000  # steps; a longer episode cannot be resumed


@dataclass(slots=True)
class _Seat:
    """One env and its present episode."""

    guest: Guest
    index: int
    key: int = 0
    steps: int = 0
    earned: float = 0.0
    shown: Shown = None
    moves: list[Move] = field(default_factory=list)
    changes: dict[int, dict[str, Any]] = field(default_factory=dict)  # before each step
    figures: dict[str, float] = field(default_factory=dict)


class Hosted(VecEnv):
    """Copying such an env would take pickle, so a snapshot is each episode's key and moves."""

    checks_itself = True

    def __init__(
        self, adapter: Adapter, guests: Sequence[Guest], *, first: int = 0, validate: bool = True
    ) -> None:
        """`first` is the number that messages give the first env."""
        self.adapter, self.spaces, self.num_envs = adapter, adapter.spaces, len(guests)
        self.first, self.validate, self.divisible = first, validate, adapter.is_self_contained
        self.stepping_seconds = 0.0  # that the guests took for the last step
        self._settings: dict[str, Any] = {}  # all that `configure` was given
        self._seats = [_Seat(guest, index) for index, guest in enumerate(guests)]
        self._generators = None if adapter.is_self_contained else GlobalGenerators(len(guests))

    def reset(self, seeds: Keys, envs: slice = ALL) -> Batch:
        self._each(self._begin, self._seats[envs], seeds.tolist())
        return self.observe(envs)

    def step(self, actions: Actions, envs: slice = ALL) -> Step:
        seats = self._seats[envs]
        moves = self.adapter.moves(actions, [seat.shown for seat in seats])
        started = time.perf_counter()
        outcomes = self._each(self._advance, seats, moves)
        self.stepping_seconds = time.perf_counter() - started
        _, rewards, *flags, _ = zip(*outcomes, strict=True)
        reward, (terminated, truncated) = np.array(rewards), np.array(flags)
        final, metrics = None, {}
        if ended := [s for s, x in zip(seats, outcomes, strict=True) if x[2] or x[3]]:
            final, metrics = self._batch(ended, final=True), tabulate([s.figures for s in ended])
            truncated &= ~terminated
            self._each(self._begin, ended, [_next_key(seat.key) for seat in ended])
        return Step(self._batch(seats), reward, reward, terminated, truncated, final, metrics)

    def observe(self, envs: slice = ALL) -> Batch:
        return self._batch(self._seats[envs])

    def figures(self, envs: slice = ALL) -> Episodes:
        return tabulate([seat.figures for seat in self._seats[envs]])

    def snapshot(self, envs: slice = ALL) -> Snapshot:
        seats = self._seats[envs]
        histories = [(s.moves if len(s.moves) == s.steps else None, s.changes) for s in seats]
        texts = [json.dumps(history, default=np.ndarray.tolist) for history in histories]
        return {
            "key": np.array([seat.key for seat in seats], np.uint64),
            "checksum": np.array([self._checksum(seat) for seat in seats]),
            "moves.counts": np.array([len(text) for text in texts]),
            "moves.rows": np.frombuffer("".join(texts).encode(), np.uint8),
        }

    def restore(self, snapshot: Snapshot) -> Bools:
        texts = np.split(snapshot["moves.rows"], snapshot["moves.counts"].cumsum()[:-1])
        saved = zip(snapshot["key"].tolist(), snapshot["checksum"], texts, strict=True)
        return np.array(self._each(self._replay, self._seats, list(saved)))

    def configure(self, settings: Mapping[str, Any]) -> None:
        with blaming("changing the env"):
            for seat in self._seats:
                self._change(seat, settings)

    def render(self, env: int) -> Picture | None:
        with blaming(f"drawing env {self.first + env}"):
            return self.adapter.render(self._seats[env].guest)

    def close(self) -> None:
        for seat in self._seats:
            with suppress(Exception):  # it would hide whatever ended the run
                seat.guest.close()

    def _change(self, seat: _Seat, settings: Mapping[str, Any]) -> None:
        self.adapter.configure(seat.guest, settings)
        self._settings |= settings
        if settings and seat.steps < LONGEST_REPLAY:
            seat.changes.setdefault(seat.steps + 1, {}).update(settings)

    def _begin(self, seat: _Seat, key: int) -> None:
        seat.changes, seat.earned = {0: dict(self._settings)}, 0.0
        seat.key, seat.steps, seat.moves, seat.figures = key, 0, [], {}
        if self._generators:
            self._generators.lend(seat.index, key, 0)
        seat.shown = self.adapter.begin(seat.guest, key)

    def _advance(self, seat: _Seat, move: Move) -> Outcome:
        seat.steps += 1
        if seat.steps <= LONGEST_REPLAY:
            seat.moves.append(move)
        if self._generators:
            self._generators.lend(seat.index, seat.key, seat.steps)
        outcome = self.adapter.advance(seat.guest, seat.shown, move)
        seat.shown, seat.earned = outcome[0], seat.earned + outcome[1]
        if outcome[4]:
            seat.figures |= outcome[4]
        return outcome

    def _replay(self, seat: _Seat, saved: tuple[int, int, np.ndarray]) -> bool:
        """Play an episode again. If it goes differently, begin a new one and return True."""
        key, checksum, (moves, changes) = *saved[:2], json.loads(saved[2].tobytes())
        with suppress(Exception):  # the old moves may not even be legal
            self._settings = {}
            self._change(seat, changes["0"])
            self._begin(seat, key)
            for step, move in enumerate(moves, 1):
                self._change(seat, changes.get(str(step), {}))
                if any(self._advance(seat, move)[2:4]):
                    break
            else:
                if self._checksum(seat) == checksum:
                    return False
        for settings in changes.values():
            self._change(seat, settings)
        self._begin(seat, _next_key(key))
        return True

    def _checksum(self, seat: _Seat) -> int:
        arrays = leaves((self._batch([seat]), np.array(seat.earned)))
        return zlib.crc32(b"".join(x.tobytes() for x in arrays))

    def _each[T](
        self, call: Callable[[_Seat, Any], T], seats: list[_Seat], items: Sequence[Any]
    ) -> list[T]:
        results: list[T] = []
        try:
            with self._generators or nullcontext():
                for seat, item in zip(seats, items, strict=True):
                    results.append(call(seat, item))
        except (Exception, SystemExit) as error:
            raise self._failure(seats[len(results)], error) from error
        return results

    def _batch(self, seats: list[_Seat], *, final: bool = False) -> Batch:
        try:
            batch = self.adapter.batch([seat.shown for seat in seats])
        except Exception as error:
            for seat in seats if seats[1:] else ():  # find the one at fault
                self._batch([seat], final=final)
            raise self._failure(seats[0], error) from error
        if self.validate and not final:
            check_options(batch, lambda frame: self._where(seats[frame]))
        return batch

    def _where(self, seat: _Seat) -> str:
        return f"env {self.first + seat.index} at step {seat.steps}"

    def _failure(self, seat: _Seat, error: BaseException) -> EnvError:
        cause = f": {error}" if isinstance(error, EnvError) else f" failed:\n{describe(error)}"
        return EnvError(self._where(seat) + cause)


def _next_key(key: int) -> int:
    return int(fold(np.uint64(key), np.uint64(0)))
