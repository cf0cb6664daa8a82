"""Hosts envs that are written for entity-gym, which is imported only here."""

import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any, Self

import numpy as np

from envs.errors import ConfigError, EnvError
from envs.hosting.adapter import Guest, Move, Outcome
from envs.hosting.scenes import (
    NOBODY,
    THE_FRAME,
    Party,
    Question,
    Scene,
    SceneAdapter,
    Types,
    check_names,
)
from envs.spaces import Action, Categorical, SelectEntity, Spaces
from envs.vector import Picture


def library() -> Any:
    """The module `entity_gym.env`."""
    vars(np).setdefault("bool8", np.bool_)  # which it imports, and NumPy 2 dropped
    if "ragged_buffer" not in sys.modules and not find_spec("ragged_buffer"):
        # That has no builds past Python 3.11. Only entity-gym's own batching would call it.
        unused = sys.modules["ragged_buffer"] = ModuleType("ragged_buffer")
        for kind in ("", "Bool", "F32", "I64"):
            setattr(unused, f"RaggedBuffer{kind}", list)
    try:
        return import_module("entity_gym.env")
    except ImportError as error:
        raise ConfigError(
            f"env=entity_gym needs entity-gym ({error}): pip install --no-deps "
            "--ignore-requires-python entity-gym msgpack msgpack-numpy click tqdm"
        ) from None


class EntityGymAdapter(SceneAdapter):
    """For its `Environment`, which takes no seed and has no truncation."""

    def __init__(self, spaces: Spaces, *, validate: bool, full_filter: Any = None) -> None:
        """With `full_filter`, an env is called through its filtering methods."""
        super().__init__(spaces, validate=validate)
        self._library, self._filter = library(), full_filter

    @classmethod
    def of(cls, guest: Guest, *, validate: bool) -> Self:
        """The adapter for an env."""
        theirs, seen = library(), guest.obs_space()
        spaces = Spaces(
            entities={name: entity.features for name, entity in seen.entities.items()},
            global_features=seen.global_features,
            actions={name: _space(theirs, space) for name, space in guest.action_space().items()},
        )
        # Its own filters copy every frame to no effect here, so only an env's overrides are called.
        filters = any(
            getattr(type(guest), name) is not getattr(theirs.Environment, name)
            for name in ("reset_filter", "act_filter")
        )
        return cls(spaces, validate=validate, full_filter=seen if filters else None)

    def begin(self, guest: Guest, key: int) -> Scene:  # noqa: ARG002
        return self.read(guest.reset_filter(self._filter) if self._filter else guest.reset())

    def advance(self, guest: Guest, shown: Scene, move: Move) -> Outcome:
        actions = self.action(shown, move)
        obs = guest.act_filter(actions, self._filter) if self._filter else guest.act(actions)
        return self._scene(obs, obs.done), float(obs.reward), bool(obs.done), False, obs.metrics

    def read(self, observation: Any, mask: None = None) -> Scene:  # noqa: ARG002
        return self._scene(observation, is_last=False)

    def action(self, shown: Scene, move: Move) -> dict[str, Any]:
        asked = zip(self.spaces.actions, shown.questions, move, strict=True)
        return {name: self._action(name, question, choices) for name, question, choices in asked}

    def render(self, guest: Guest) -> Picture | None:
        try:
            return guest.render(mode="rgb_array")  # type: ignore[no-any-return]
        except NotImplementedError:
            return None

    def _action(self, name: str, question: Question, choices: list[int]) -> Any:
        theirs, space, actors = self._library, self.spaces.actions[name], list(question.actors.ids)
        if not isinstance(space, Categorical):
            return theirs.SelectEntityAction(actors, [question.targets.ids[x] for x in choices])
        labels = list(space.labels)
        if space.is_global:
            return theirs.GlobalCategoricalAction(choices[0], labels[choices[0]])
        return theirs.CategoricalAction(actors, np.array(choices, np.int64), labels)

    def _scene(self, obs: Any, is_last: bool) -> Scene:
        check_names(obs.actions, self.spaces.actions, "action")
        scene = Scene(self.spaces, obs.features, obs.ids, obs.global_features, {})
        for name, visible in obs.visible.items():
            positions = scene.of_type(name).positions
            if len(visible) != len(positions):
                raise EnvError(
                    f"there are {len(positions)} of {name}, but {len(visible)} in visible"
                )
            scene.hidden = [*scene.hidden, *np.compress(np.logical_not(visible), positions)]
        scene.questions = [
            Question() if is_last else _question(scene, name, space, obs.actions.get(name))
            for name, space in self.spaces.actions.items()
        ]
        if self.validate and not is_last:
            scene.check_ids()
        return scene


def _space(theirs: Any, space: Any) -> Action:
    if isinstance(space, theirs.SelectEntityActionSpace):
        return SelectEntity()
    is_global = isinstance(space, theirs.GlobalCategoricalActionSpace)
    return Categorical([str(label) for label in space.index_to_label], is_global)


def _question(scene: Scene, name: str, space: Action, mask: Any) -> Question:
    def party(role: str) -> Party:
        ids, types = getattr(mask, f"{role}_ids"), getattr(mask, f"{role}_types")
        who = Types(scene.spaces.entities if types is None else types) if ids is None else ids
        return scene.party(who, f"the {role}s of {name!r}")

    if space.is_global:
        return Question(THE_FRAME, NOBODY, mask and mask.mask)
    if mask is None:
        return Question()
    if not isinstance(space, SelectEntity):
        return Question(party("actor"), NOBODY, mask.mask)
    targets = party("actee")
    return Question(party("actor"), targets, mask.mask) if targets.ids else Question()
