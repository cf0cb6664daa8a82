"""Recorded frames with what was done in them. docs/captures.md gives the format."""

import json
import os
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from envs.batch import (
    Actions,
    Batch,
    Bools,
    Choice,
    Entities,
    Ints,
    Places,
    rows_of,
    select_actions,
)
from envs.errors import UserError
from envs.files import write_atomically
from envs.spaces import Action, Categorical, Continuous, SelectEntity, Spaces
from envs.streams import Keys, fold, to_unit
from envs.trees import join
from envs.validation import check_features, check_structure
from envs.vector import Step

FORMAT, INDEX_FILE = 1, "capture.json"
Logits = Callable[[Batch], Mapping[str, NDArray[Any]]]
_STREAM = np.uint64(2**62)  # apart from those of the actions


class CaptureError(UserError, OSError):
    """A capture cannot be read."""


class Samples(NamedTuple):
    """B frames, the actions taken in them, and what came of those."""

    obs: Batch
    actions: Actions
    logits: Mapping[str, NDArray[Any]]  # empty unless they were recorded
    reward: NDArray[np.float64]  # [B] the env's own
    terminated: Bools  # [B]
    truncated: Bools  # [B]
    env: Ints  # [B] the env in training, and the episode in an evaluation
    time: Ints  # [B] the steps that it had taken before

    def select(self, chosen: Bools | Ints) -> "Samples":
        """The frames that `chosen` marks, or lists."""
        logits = {}
        for name, values in self.logits.items():
            actors, _, targets = self.obs.choices[name]
            logits[name] = values[
                rows_of(actors.counts * (targets.counts if targets else 1), chosen)
            ]
        obs, actions = self.obs.select(chosen), select_actions(self.obs, self.actions, chosen)
        rest: list[Any] = [x[chosen] for x in self[3:]]
        return Samples(obs, actions, logits, *rest)


@dataclass
class Tape:
    """Keeps one frame in `subsample` of those that it is shown, of which `room` are wanted."""

    room: int
    subsample: int = 1
    logits: Logits | None = None
    by_env: bool = False  # the first are those of the lowest `env`, rather than the earliest
    pieces: list[Samples] = field(default_factory=list)
    _held: int = 0
    _full_from: float = np.inf  # with `by_env`, no later frame of such an env can be wanted

    def add(
        self,
        obs: Batch,
        actions: Actions,
        step: Step,
        *,
        wanted: Bools,
        keys: Keys,
        env: Ints,
        time: int,
    ) -> None:
        """Offer the frames that `wanted` marks. `keys` decide which are kept."""
        if self.room <= 0:
            return
        chosen = (
            wanted & (env < self._full_from) & (to_unit(fold(keys, _STREAM)) * self.subsample < 1)
        )
        if chosen.any():
            outcome = step.reward, step.terminated, step.truncated
            piece = Samples(obs, actions, {}, *outcome, env, np.full(len(env), time)).select(chosen)
            self.pieces.append(
                piece._replace(logits=self.logits(piece.obs)) if self.logits else piece
            )
            self._held += piece.obs.size
        if self.by_env and self._held > 1.5 * self.room and (kept := self.first(self.pieces)):
            self.pieces, self._held, self._full_from = [kept], self.room, kept.env[-1]

    def first(self, pieces: Sequence[Samples]) -> Samples | None:
        """The wanted frames among those of several such tapes, in order, if there are any."""
        if not pieces:
            return None
        whole: Samples = join(pieces)
        keys = (whole.time, whole.env) if self.by_env else (whole.env, whole.time)
        return whole.select(np.lexsort(keys)[: self.room])


def write_part(folder: Path, step: int, spaces: Spaces, samples: Samples) -> None:
    """Add a file to a capture."""
    if not (folder / INDEX_FILE).exists():
        index = {"format": FORMAT, "spaces": spaces.to_dict()}
        write_atomically(folder / INDEX_FILE, json.dumps(index, indent=2).encode())
    arrays = {name: np.ascontiguousarray(x) for name, x in _named(samples, "")}
    data = save(arrays, {"crc32": _checksum(arrays)})
    write_atomically(folder / f"step-{step:012d}.safetensors", data)


def rewind(folder: Path, step: int) -> int:
    """Drop the files that came after a step, and count the frames that are left."""
    for path in _parts(folder):
        if int(path.stem.removeprefix("step-")) > step:
            path.unlink()
    return Capture(folder).size if _parts(folder) else 0


class Capture:
    """Reads a folder of recorded frames. Iterating gives one `Samples` for each of its files."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        """A run folder stands for the capture of its training."""
        path = Path(folder).expanduser()
        self.folder = path if (path / INDEX_FILE).exists() else path / "captures" / "train"
        if not _parts(self.folder):
            raise CaptureError(f"{path} holds no capture")
        self.spaces: Spaces = self._reading(self.folder / INDEX_FILE, _read_index)

    @property
    def size(self) -> int:
        """The number of frames."""
        return sum(self._reading(path, _count) for path in _parts(self.folder))

    def __iter__(self) -> Iterator[Samples]:
        return (self._reading(path, self._samples) for path in _parts(self.folder))

    def read(self) -> Samples:
        """All frames as one."""
        return join(list(self))  # type: ignore[no-any-return]

    def _samples(self, path: Path) -> Samples:
        arrays, spaces = _read_arrays(path), self.spaces

        def places(prefix: str) -> Places:
            return Places(arrays[f"{prefix}.counts"], arrays[f"{prefix}.positions"])

        def choice(prefix: str, selects: bool) -> Choice:
            targets = places(f"{prefix}.targets") if selects else None
            return Choice(places(f"{prefix}.actors"), arrays.get(f"{prefix}.allowed"), targets)

        entities: list[Any] = [arrays[f"obs.entities.{name}"] for name in Entities._fields[:3]]
        obs = Batch(
            Entities(*entities)._replace(visible=arrays.get("obs.entities.visible")),
            arrays["obs.global_features"],
            {k: choice(f"obs.choices.{k}", x == SelectEntity()) for k, x in spaces.actions.items()},
            {name: arrays[f"obs.images.{name}"] for name in spaces.images},
        )
        check_structure(spaces, obs, len(arrays["reward"]), "frame {}".format)
        check_features(spaces, obs, "frame {}".format)
        actions = {name: arrays[f"actions.{name}"] for name in spaces.actions}
        logits = {k: arrays[f"logits.{k}"] for k in spaces.actions if f"logits.{k}" in arrays}
        for name, space in spaces.actions.items():
            _check_answers(name, space, obs.choices[name], actions[name], logits.get(name))
        return Samples(obs, actions, logits, *[arrays[name] for name in Samples._fields[3:]])

    @staticmethod
    def _reading(path: Path, read: Callable[[Path], Any]) -> Any:
        try:
            return read(path)
        except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise CaptureError(f"cannot read {path}: {cause}") from None


def _check_answers(
    name: str, space: Action, choice: Choice, taken: NDArray[Any], logits: NDArray[Any] | None
) -> None:
    (counts, actors), _, targets = choice
    if isinstance(space, Continuous):
        shape: tuple[int, ...] = len(actors), 2 * len(space.low)
        fits = (taken.shape, taken.dtype) == ((len(actors), len(space.low)), np.dtype(np.float32))
    else:
        labels = len(space.labels) if isinstance(space, Categorical) else 0
        options = targets.counts.repeat(counts) if targets else np.full(len(actors), labels)
        shape = (int(options.sum()),) if targets else (len(actors), labels)
        fits = (taken.shape, taken.dtype) == (options.shape, np.dtype(np.int64))
        fits = fits and bool(((taken >= 0) & (taken < options)).all())
    if not fits or (logits is not None and (logits.shape != shape or logits.dtype != np.float32)):
        raise ValueError(f"the actions or logits of {name!r} do not fit its actors")


def _parts(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*.safetensors"))


def _read_index(path: Path) -> Spaces:
    index = json.loads(path.read_bytes())
    if index["format"] != FORMAT:
        raise ValueError(f"its format is {index['format']}, and this release reads {FORMAT}")
    return Spaces.from_dict(index["spaces"])


def _read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    with safe_open(path, "numpy") as file:
        arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
        if (saved := (file.metadata() or {}).get("crc32")) and saved != _checksum(arrays):
            raise ValueError("it is damaged")
    return arrays


def _checksum(arrays: Mapping[str, NDArray[Any]]) -> str:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].data, checksum)
    return str(checksum)


def _count(path: Path) -> int:
    with safe_open(path, "numpy") as file:
        return int(file.get_slice("reward").get_shape()[0])


def _named(tree: Any, prefix: str) -> Iterator[tuple[str, NDArray[Any]]]:
    if isinstance(tree, np.ndarray):
        yield prefix[:-1], tree
    elif tree is not None:
        for name, child in (tree if isinstance(tree, Mapping) else tree._asdict()).items():
            yield from _named(child, f"{prefix}{name}.")


class Recording:
    """The capture of a training run, which gains a file with each update until it is full."""

    def __init__(self, spaces: Spaces, limit: int, subsample: int, *, logits: bool) -> None:
        self._spaces, self._room, self._subsample, self._logits = spaces, limit, subsample, logits
        self._folder = Path()
        self._pending: Samples | None = None

    def open(self, folder: Path, step: int) -> None:
        """Go on from a step."""
        self._folder = folder
        self._room -= rewind(folder, step)

    def tape(self, logits: Logits) -> Tape:
        """For one part of the next rollout."""
        return Tape(self._room, self._subsample, logits if self._logits else None)

    def keep(self, pieces: Sequence[Samples]) -> None:
        """Take what the tapes of a rollout hold."""
        self._pending = Tape(self._room).first(pieces)
        self._room -= self._pending.obs.size if self._pending else 0

    def flush(self, step: int) -> None:
        """Write that."""
        if self._pending:
            write_part(self._folder, step, self._spaces, self._pending)
