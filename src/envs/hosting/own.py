"""Hosts envs that are written against `envs.single`."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from envs.errors import EnvError, as_number
from envs.hosting.adapter import Move, Outcome
from envs.hosting.scenes import (
    NOBODY,
    THE_FRAME,
    Party,
    Question,
    Scene,
    SceneAdapter,
    check_names,
)
from envs.single import Ask, Env, Observation
from envs.spaces import Action, Categorical, Continuous, SelectEntity, Spaces
from envs.vector import Picture


class OwnAdapter(SceneAdapter):
    """For `Env`."""

    @classmethod
    def of(cls, guest: Env, *, validate: bool) -> Self:
        """The adapter for an env."""
        if not isinstance(getattr(guest, "spaces", None), Spaces):
            raise EnvError(f"{type(guest).__name__} must set `spaces` to an envs.Spaces")
        return cls(guest.spaces, validate=validate)

    def begin(self, guest: Env, key: int) -> Scene:
        return self.read(guest.reset(np.random.default_rng(key)))

    def action(self, shown: Scene, move: Move) -> dict[str, Any]:
        actions = {}
        for (name, space), question, choices in zip(
            self.spaces.actions.items(), shown.questions, move, strict=True
        ):
            answers = _answers(space, question, choices)
            by_actor = dict(zip(question.actors.ids, answers, strict=True))
            actions[name] = by_actor.get(None) if space.is_global else by_actor
        return actions

    def advance(self, guest: Env, shown: Scene, move: Move) -> Outcome:
        obs = guest.step(self.action(shown, move))
        scene, metrics = self.read(obs), {k: as_number(x, k) for k, x in obs.metrics.items()}
        reward = as_number(obs.reward, "reward")
        return scene, reward, bool(obs.terminated), bool(obs.truncated), metrics

    def render(self, guest: Env) -> Picture | None:
        return guest.render()

    def read(self, observation: Observation, mask: None = None) -> Scene:  # noqa: ARG002
        obs = observation
        if not isinstance(obs, Observation):
            raise EnvError(f"reset and step must return an envs.Observation, not {obs!r:.100}")
        rows: dict[str, Any] = dict(obs.entities)
        ids = {name: list(by_id) for name, by_id in rows.items() if isinstance(by_id, Mapping)}
        rows |= {name: list(rows[name].values()) for name in ids}
        check_names(obs.asks, self.spaces.actions, "action")
        check_names(obs.images, self.spaces.images, "image")
        scene = Scene(self.spaces, rows, ids, obs.global_features, obs.images)
        if len(obs.hidden):
            scene.hidden = scene.party(obs.hidden, "the hidden entities").positions
        for name, space in self.spaces.actions.items():
            is_moot = obs.terminated or (obs.truncated and name not in obs.asks)
            ask = obs.asks.get(name, Ask())
            scene.questions.append(Question() if is_moot else _question(scene, name, space, ask))
        if self.validate:
            scene.check_ids()
        return scene


def _question(scene: Scene, name: str, space: Action, ask: Ask) -> Question:
    def party(role: str, who: Any, is_needed: bool) -> Party:
        if (who is not None) != is_needed:
            mend = f"asks={{{name!r}: Ask({role}=...)}} must name them, if only with []"
            raise EnvError(
                f"the action {name!r} has {role}: {mend}"
                if is_needed
                else f"the action {name!r} takes no {role}"
            )
        if who is None:
            return THE_FRAME if role == "actors" else NOBODY
        return (
            scene.of_type(who)
            if isinstance(who, str)
            else scene.party(who, f"the {role} of {name!r}")
        )

    if not isinstance(ask, Ask):
        raise EnvError(f"asks[{name!r}] must be an envs.Ask, not {ask!r:.100}")
    actors = party("actors", ask.actors, not space.is_global)
    selects = isinstance(space, SelectEntity) and (bool(actors.ids) or ask.targets is not None)
    return Question(actors, party("targets", ask.targets, selects), ask.allowed)


def _answers(space: Action, question: Question, choices: list[Any]) -> list[Any]:
    if isinstance(space, Continuous):
        return [np.array(choice, np.float32) for choice in choices]
    options = space.labels if isinstance(space, Categorical) else question.targets.ids
    return [options[choice] for choice in choices]
