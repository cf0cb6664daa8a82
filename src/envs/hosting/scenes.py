"""Frames whose entities have ids, and how they become a batch."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from envs.batch import Actions, Batch, Bools, Choice, Entities, Floats, Places
from envs.errors import EnvError
from envs.hosting.adapter import Adapter, Move
from envs.single import Id
from envs.spaces import Action, Categorical, Continuous, SelectEntity, Spaces


class Types(tuple[str, ...]):
    """All entities of some types, as opposed to a list of ids."""


class Party(NamedTuple):
    """Some entities of a scene."""

    ids: Sequence[Id]
    positions: Sequence[int]


NOBODY, THE_FRAME = Party((), ()), Party((None,), (0,))


class Question(NamedTuple):
    """What a scene asks about one action."""

    actors: Party = NOBODY
    targets: Party = NOBODY
    allowed: Any = None


class Scene:
    """One frame. Its entities go type by type, in the order of the spaces."""

    def __init__(
        self,
        spaces: Spaces,
        rows: Mapping[str, Any],
        ids: Mapping[str, Sequence[Id]],
        global_features: Any,
        images: Mapping[str, Any],
    ) -> None:
        check_names(rows, spaces.entities, "entity type")
        self.spaces = spaces
        self.ids = ids
        self.global_features = global_features
        self.images = images
        self.rows = [rows.get(name, ()) for name in spaces.entities]
        self.starts = [0, *accumulate(map(len, self.rows))]
        self.questions: list[Question] = []  # in the order of the actions
        self.hidden: Sequence[int] = ()  # positions
        self._index: dict[Id, int] | None = None

    def of_type(self, name: str) -> Party:
        """All entities of a type. Without ids, each is known by its place among them."""
        check_names((name,), self.spaces.entities, "entity type")
        kind = list(self.spaces.entities).index(name)
        positions = range(self.starts[kind], self.starts[kind + 1])
        ids = self.ids.get(name, range(len(positions)))
        if len(ids) != len(positions):
            raise EnvError(f"there are {len(positions)} of {name}, but {len(ids)} ids")
        return Party(ids, positions)

    def party(self, who: Types | Iterable[Id], role: str) -> Party:
        """The entities with some ids, or of some types."""
        if isinstance(who, Types):
            parts = [self.of_type(name) for name in who]
            return Party([x for p in parts for x in p.ids], [x for p in parts for x in p.positions])
        ids, index = list(who), self.index()
        if unknown := [x for x in ids if x not in index]:
            raise EnvError(f"{role} include {unknown[0]!r}, which is no entity's id")
        if len(set(ids)) < len(ids):
            raise EnvError(f"{role} include {_repeated(ids)!r} twice")
        return Party(ids, [index[x] for x in ids])

    def check_ids(self) -> None:
        """Refuse what `index` would, which costs several times more."""
        if self._index is not None:
            return
        total, rows = 0, dict(zip(self.spaces.entities, self.rows, strict=True))
        for name, ids in self.ids.items():
            total += len(ids)
            if name not in rows or len(ids) != len(rows[name]):
                self.index()
        if len(set().union(*self.ids.values())) < total:
            self.index()

    def index(self) -> dict[Id, int]:
        """The position of each id. Refuses one that two entities share."""
        if self._index is None:
            parts = [self.of_type(name) for name in self.ids]
            self._index = dict(chain(*[zip(*part, strict=True) for part in parts]))
            if len(self._index) < sum(len(part.ids) for part in parts):
                shared = _repeated([x for part in parts for x in part.ids])
                owners = [name for name, ids in self.ids.items() for x in ids if x == shared]
                raise EnvError(f"a {owners[0]} and a {owners[1]} share the id {shared!r}")
        return self._index


def check_names(given: Iterable[str], known: Collection[str], what: str) -> None:
    """Refuse a name that the spaces lack."""
    for name in given:
        if name not in known:
            raise EnvError(f"{name!r} is no {what} of its spaces: {', '.join(known) or 'none'}")


def _repeated(ids: Iterable[Id]) -> Id:
    seen: set[Id] = set()
    return next(x for x in ids if x in seen or seen.add(x))  # type: ignore[func-returns-value]


class SceneAdapter(Adapter):
    """For envs that show a `Scene`. A move lists, for each action, the choice of each actor."""

    def __init__(self, spaces: Spaces, *, validate: bool) -> None:
        self.spaces, self.validate = spaces, validate

    def batch(self, shown: Sequence[Scene]) -> Batch:
        spaces = self.spaces
        entities = pack_entities(spaces, [scene.rows for scene in shown])
        if entities is None:
            raise _diagnosis(shown[0])
        visible = np.ones(len(entities.kinds), np.bool_)
        for frame in [frame for frame, scene in enumerate(shown) if scene.hidden]:
            visible[entities.counts[:frame].sum() + np.array(shown[frame].hidden)] = False
        shape = (len(spaces.global_features),)
        images = {
            name: stacked(
                [scene.images.get(name, ()) for scene in shown],
                size,
                f"the image {name!r}",
                pixels=True,
            )
            for name, size in spaces.images.items()
        }
        by_action = zip(spaces.actions.items(), *[scene.questions for scene in shown], strict=True)
        return Batch(
            entities._replace(visible=visible),
            stacked([scene.global_features for scene in shown], shape, "global_features"),
            {name: _choice(name, space, questions) for (name, space), *questions in by_action},
            images,
        )

    def moves(self, actions: Actions, shown: Sequence[Scene]) -> Sequence[Move]:
        columns = []
        for number, name in enumerate(self.spaces.actions):
            choices = actions[name].tolist()
            stops = [0, *accumulate(len(scene.questions[number].actors.ids) for scene in shown)]
            columns.append([choices[start:stop] for start, stop in pairwise(stops)])
        return list(zip(*columns, strict=True))


def pack_entities(spaces: Spaces, rows: Sequence[Sequence[Any]]) -> Entities | None:
    """From the rows of each frame and type, or None unless all are finite numbers in good shape."""
    counts = np.array([[len(x) for x in frame] for frame in rows], np.int64)
    kinds = (np.arange(counts.size) % max(len(spaces.entities), 1)).repeat(counts.ravel())
    features = np.zeros((len(kinds), spaces.width), np.float32)
    for kind, names in enumerate(spaces.entities.values()):
        if parts := [frame[kind] for frame in rows if len(frame[kind])]:
            block = _numbers(np.concatenate, parts)
            if block is None or block.shape[1:] != (len(names),):
                return None
            features[kinds == kind, : len(names)] = block
    return Entities(counts.sum(1), features, kinds) if np.isfinite(features).all() else None


def stacked(values: Sequence[Any], shape: Sequence[int], what: str, *, pixels: bool = False) -> Any:
    """One array from a value of each frame: float32, unless `pixels` lets bytes stay bytes."""
    are_bytes = {getattr(x, "dtype", None) == np.uint8 for x in values} if pixels else {False}
    if len(are_bytes) > 1:
        raise EnvError(f"{what} is uint8 in some frames and not in others")
    array = _numbers(np.array, values, np.uint8 if True in are_bytes else np.float32)
    if array is None or array.shape[1:] != tuple(shape):
        found = f"{values[0]!r:.200}" if array is None else f"the shape {list(array.shape[1:])}"
        raise EnvError(f"{what} must be numbers of the shape {list(shape)}, not {found}")
    return array


def _numbers(join: Any, parts: Sequence[Any], dtype: type = np.float32) -> Floats | None:
    try:
        array = join(parts)
        if array.dtype == dtype:
            return array  # type: ignore[no-any-return]
        if array.dtype.kind != "f":
            return array.astype(dtype) if array.dtype.kind in "biu" else None
        with np.errstate(over="ignore"):  # the infinity is reported later, by name
            return array.astype(dtype)  # type: ignore[no-any-return]
    except (TypeError, ValueError):
        return None


def _diagnosis(scene: Scene) -> EnvError:
    """Why `pack_entities` refused a scene."""
    for (name, features), rows in zip(scene.spaces.entities.items(), scene.rows, strict=True):
        for entity, row in zip(scene.of_type(name).ids, rows, strict=True):
            values = _numbers(np.array, row)
            if values is None or values.shape != (len(features),):
                wanted = f"a list of {len(features)} numbers ({', '.join(features)})"
                return EnvError(f"{name} {entity!r} must be {wanted}, not {row!r:.200}")
            for feature, value in zip(features, values, strict=True):
                if not np.isfinite(value):
                    return EnvError(f"{name} {entity!r} has {value} as its feature {feature!r}")
    return EnvError("its entities must be rows of numbers")


def _choice(name: str, space: Action, questions: Sequence[Question]) -> Choice:
    actors = _places([question.actors for question in questions])
    if isinstance(space, Continuous):
        if any(question.allowed is not None for question in questions):
            raise EnvError(f"the continuous action {name!r} cannot have a mask")
        return Choice(actors)
    targets = _places([q.targets for q in questions]) if isinstance(space, SelectEntity) else None
    labels = len(space.labels) if isinstance(space, Categorical) else 0
    shapes = [(len(q.actors.ids), labels or len(q.targets.ids)) for q in questions]
    stops = [0, *accumulate(rows * columns for rows, columns in shapes)]
    allowed = np.ones(stops[-1], np.bool_)
    for question, shape, start, stop in zip(questions, shapes, stops, stops[1:], strict=False):
        if question.allowed is not None and stop > start:
            allowed[start:stop] = _mask(name, question.allowed, shape).ravel()
    return Choice(actors, allowed.reshape(-1, labels) if labels else allowed, targets)


def _mask(name: str, allowed: Any, shape: tuple[int, int]) -> Bools:
    mask = _numbers(np.array, allowed, np.bool_)
    if mask is None or mask.shape not in (shape, shape[1:]):
        wanted = f"{shape[1]} booleans for each of its {shape[0]} actor(s)"
        raise EnvError(f"the mask of {name!r} must be {wanted}, not {allowed!r:.200}")
    return mask if mask.ndim == 2 else mask[None].repeat(shape[0], 0)  # type: ignore[return-value]


def _places(parties: Sequence[Party]) -> Places:
    positions = [position for party in parties for position in party.positions]
    counts = [len(party.positions) for party in parties]
    return Places(np.array(counts, np.int64), np.array(positions, np.int64))
