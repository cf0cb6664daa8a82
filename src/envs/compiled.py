"""The base of built-in envs: all state in arrays, and one Numba call for all copies."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numba import literal_unroll
from numpy.typing import DTypeLike, NDArray

from envs.batch import Actions, Batch, Bools, Choice, Doubles, Entities, Floats, Ints, leading
from envs.errors import EnvError, require_within
from envs.jit import jit, macro
from envs.spaces import Categorical, Spaces
from envs.streams import Keys, fold, to_unit
from envs.validation import all_below
from envs.vector import ALL, Snapshot, Step, VecEnv

Games = NDArray[Any]  # one record per env
Game = Any  # one such record, whose fields Numba exposes as attributes

MOST_STEPS = 10**15  # in an episode
_COMMON_FIELDS: dict[str, DTypeLike] = {
    "key": np.uint64,  # the generator's state
    "steps": np.int64,  # taken in this episode, the current one included
    "reward": np.float64,
    "terminated": np.bool_,
    "truncated": np.bool_,
}
_COMMON = np.dtype(list(_COMMON_FIELDS.items()), align=True)  # how every env's record begins


class Sheet(NamedTuple):
    """Where an env's kernel writes its frames, one after another."""

    counts: Ints
    features: Floats
    kinds: Ints
    global_features: Floats
    filled: Ints  # [1] the rows written so far


@jit
def put(sheet: Sheet, frame: int, kind: int, features: tuple[float, ...]) -> None:
    """Add an entity to a frame."""
    row = put_bare(sheet, frame, kind)
    column = 0
    for value in literal_unroll(features):
        sheet.features[row, column] = value
        column += 1  # noqa: SIM113 (Numba cannot enumerate a mixed tuple)


@jit
def put_bare(sheet: Sheet, frame: int, kind: int) -> int:
    """Add an entity whose features are all 0, if it has any, and return its row."""
    row: int = sheet.filled[0]
    sheet.kinds[row] = kind
    sheet.counts[frame] += 1
    sheet.filled[0] += 1
    return row


@macro
def uniform(game: Game) -> float:
    """A number in [0, 1) from the game's own generator."""
    game.key = fold(game.key, np.uint64(0))
    return float(to_unit(game.key))


@macro
def below(game: Game, bound: int) -> int:
    """A whole number in [0, bound) from the game's own generator."""
    return int(uniform(game) * bound)


class CompiledEnv(VecEnv):
    """Does the bookkeeping of a `VecEnv` around the rules of a subclass.

    Scalars live in `games`, a record per env. State whose size depends on the settings lives in
    `arrays`, so that one compilation serves all sizes. Hooks get the indices of the envs to handle.
    """

    divisible = True
    reported: ClassVar[tuple[str, ...]] = ()  # fields of a game to report when its episode ends

    def __init__(
        self,
        num_envs: int,
        spaces: Spaces,
        *,
        fields: Mapping[str, DTypeLike] | None = None,
        arrays: Mapping[str, tuple[DTypeLike, tuple[int, ...]]] | None = None,
        max_steps: int | None = None,
    ) -> None:
        """
        Args:
            fields: the type of each scalar that a game has besides the common ones.
            arrays: the type and shape, for one env, of each array.
            max_steps: truncates episodes.
        """
        self.num_envs, self.spaces, self.max_steps = num_envs, spaces, max_steps
        require_within(0, MOST_STEPS, max_steps=max_steps)
        if taken := sorted(_COMMON_FIELDS.keys() & (fields or {})):
            raise EnvError(f"every game has the field {taken[0]!r}: give yours another name")
        record = np.dtype(list({**_COMMON_FIELDS, **(fields or {})}.items()), align=True)
        self.games: Games = np.zeros(num_envs, record)
        self.arrays = {
            name: np.zeros((num_envs, *shape), dtype)
            for name, (dtype, shape) in (arrays or {}).items()
        }
        self._indices = np.arange(num_envs)

    @abstractmethod
    def begin(self, envs: Ints) -> None:
        """Set up new episodes."""

    @abstractmethod
    def advance(self, envs: Ints, actions: Actions) -> None:
        """Play one step, and set `reward`, `terminated` and `truncated` where they are not 0."""

    @abstractmethod
    def room(self, envs: Ints) -> int:
        """An upper bound on the entities that these envs show in all."""

    @abstractmethod
    def describe(self, envs: Ints, sheet: Sheet) -> None:
        """Write one frame per env."""

    def choices(self, envs: Ints, entities: Entities) -> dict[str, Choice]:  # noqa: ARG002
        """The decisions that the frames ask for. By default the first entity takes every action."""
        return dict.fromkeys(self.spaces.actions, Choice(leading(len(envs))))

    def images(self, envs: Ints) -> dict[str, NDArray[Any]]:  # noqa: ARG002
        """The images of the frames, if the spaces have any."""
        return {}

    def training_reward(self, games: Games) -> NDArray[np.float64]:
        """What learners see of the step just played."""
        return games["reward"].copy()

    def metrics(self, games: Games) -> dict[str, NDArray[Any]]:
        """The env's own figures for finished games."""
        return {name: games[name] for name in self.reported}

    def reset(self, seeds: Keys, envs: slice = ALL) -> Batch:
        self.games["key"][envs] = seeds
        self._restart(self._indices[envs])
        return self.observe(envs)

    def step(self, actions: Actions, envs: slice = ALL) -> Step:
        games, indices = self.games[envs], self._indices[envs]
        self._check(actions)
        _open_step(common := games.getfield(_COMMON))
        self.advance(indices, actions)
        reward, flags = np.empty(len(games)), np.empty((2, len(games)), np.bool_)
        has_ended = _close_step(common, self.max_steps or 0, reward, flags)
        terminated, truncated, training_reward = flags[0], flags[1], self.training_reward(games)
        final, metrics = None, {}
        if has_ended:
            ended = indices[terminated | truncated]
            final, metrics = self.frames(ended), self.metrics(self.games[ended])
            self._restart(ended)
        obs = self.frames(indices)
        return Step(obs, reward, training_reward, terminated, truncated, final, metrics)

    def observe(self, envs: slice = ALL) -> Batch:
        return self.frames(self._indices[envs])

    def frames(self, envs: Ints) -> Batch:
        """The current frames of any envs."""
        room, size = self.room(envs), len(envs)
        sheet = Sheet(
            counts=np.zeros(size, np.int64),
            features=np.zeros((room, self.spaces.width), np.float32),
            kinds=np.empty(room, np.int64),
            global_features=np.zeros((size, len(self.spaces.global_features)), np.float32),
            filled=np.zeros(1, np.int64),
        )
        self.describe(envs, sheet)
        rows = sheet.filled[0]
        entities = Entities(sheet.counts, sheet.features[:rows], sheet.kinds[:rows])
        return Batch(
            entities, sheet.global_features, self.choices(envs, entities), self.images(envs)
        )

    def figures(self, envs: slice = ALL) -> dict[str, NDArray[Any]]:
        return self.metrics(self.games[envs].copy())

    def snapshot(self, envs: slice = ALL) -> Snapshot:
        return {name: array[envs].copy() for name, array in self._state().items()}

    def restore(self, snapshot: Snapshot) -> None:
        state = self._state()
        if {k: v.shape for k, v in state.items()} != {k: v.shape for k, v in snapshot.items()}:
            raise EnvError("the snapshot is of another env, or of one with other settings")
        for name, array in state.items():
            array[...] = snapshot[name]

    def _state(self) -> Snapshot:
        fields = {f"games.{name}": self.games[name] for name in self.games.dtype.names or ()}
        return fields | self.arrays

    def _restart(self, envs: Ints) -> None:
        self.games["steps"][envs] = 0
        self.begin(envs)

    def _check(self, actions: Actions) -> None:
        for name, space in self.spaces.actions.items():
            if name not in actions:
                raise EnvError(f"the action {name!r} is missing")
            if isinstance(space, Categorical) and not all_below(actions[name], len(space.labels)):
                raise EnvError(f"the action {name!r} takes 0 to {len(space.labels) - 1}")


@jit
def _open_step(games: Games) -> None:
    for game in games:
        game.steps += 1
        game.reward, game.terminated, game.truncated = 0.0, False, False


@jit
def _close_step(games: Games, max_steps: int, reward: Doubles, flags: Bools) -> bool:
    """Copy out the rewards, and who terminated and who was truncated. Returns whether any was."""
    has_ended = False
    for i, game in enumerate(games):
        is_cut = game.truncated or 0 < max_steps <= game.steps
        reward[i], flags[0, i] = game.reward, game.terminated
        flags[1, i] = is_cut and not game.terminated
        has_ended |= is_cut or game.terminated
    return has_ended
