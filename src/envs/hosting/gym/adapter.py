"""Hosts Gymnasium's single envs."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import gymnasium
import numpy as np

from envs.batch import Actions, Batch
from envs.errors import EnvError
from envs.hosting.adapter import Adapter, Guest, Interpreter, Move, Outcome
from envs.hosting.gym.actions import Decisions
from envs.hosting.gym.observations import Observations
from envs.hosting.gym.saving import as_data
from envs.spaces import Spaces
from envs.vector import Picture, set_attributes

Seen = tuple[Any, Any]  # an observation, and its mask or None
SPACES = ("action_space", "observation_space")


class Translator(Interpreter):
    """Between a pair of Gymnasium's spaces and ours."""

    def __init__(self, observation_space: Any, action_space: Any) -> None:
        self.observations, self.decisions = Observations(observation_space), Decisions(action_space)
        origin = {"gymnasium": [as_data(observation_space), as_data(action_space)]}
        fields = self.observations.fields()
        self.spaces = Spaces(**fields, actions=self.decisions.actions, origin=origin)

    def read(self, observation: Any, mask: Any = None) -> Seen:
        return observation, mask

    def moves(self, actions: Actions, shown: Sequence[Seen]) -> Sequence[Move]:  # noqa: ARG002
        return self.decisions.moves(actions)

    def action(self, shown: Seen, move: Move) -> Any:  # noqa: ARG002
        return self.decisions.action(move)

    def batch(self, shown: Sequence[Seen]) -> Batch:
        (values, masks), read = zip(*shown, strict=True), self.observations
        try:
            return Batch(
                read.entities(self.spaces, values),
                read.global_features(values),
                self.decisions.choices(masks),
                read.images(values),
            )
        except (LookupError, TypeError, AttributeError) as error:
            raise EnvError(f"{shown[0]!r:.200} does not fit its spaces: {error!r}") from None


def figures_in(info: Mapping[str, Any]) -> dict[str, float]:
    """The plain numbers in an info."""
    return {str(k): float(x) for k, x in info.items() if isinstance(x, Real | np.bool_)}


def small_seed(key: int) -> int:
    """Some envs hand their seed to libraries that take only 31 bits."""
    return key >> 33


def seed_spaces(env: Any, seed: int) -> None:
    """For an env that draws from its own spaces, as for a random opponent."""
    for offset, name in enumerate(SPACES, 1):  # apart from `np_random`, which gets the seed itself
        getattr(env.unwrapped, name).seed(seed + (offset << 31))


def picture_of(env: Any) -> Any:
    """What a single or vector env renders as `rgb_array`, or None if it cannot."""
    if env.render_mode is None and "rgb_array" in env.metadata.get("render_modes", ()):
        env.unwrapped.render_mode = "rgb_array"
    if sys.platform == "linux" and not os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}:
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # or pygame complains of no screen
    try:
        return env.render() if env.render_mode == "rgb_array" else None
    except gymnasium.error.DependencyNotInstalled:
        return None


def layers(env: Any) -> Iterator[Any]:
    """Each wrapper from the outside in, and then the env itself."""
    yield env
    if isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        yield from layers(env.env)


def set_wrapped_attributes(env: Any, settings: Mapping[str, Any]) -> None:
    """Change each attribute in the outermost layer that has it."""
    for name, value in settings.items():
        owner = next((x for x in layers(env) if hasattr(x, name)), env.unwrapped)
        set_attributes(owner, {name: value})


class GymAdapter(Translator, Adapter):
    """For `gymnasium.Env`."""

    def __init__(self, guest: Guest) -> None:
        super().__init__(guest.observation_space, guest.action_space)
        self._has_method = guest.has_wrapper_attr("action_masks")
        # Gymnasium's own envs and wrappers draw only from `np_random`, and many are so quick that
        # lending the generators, or asking a worker, would take half as long as their step.
        self.is_self_contained = all(
            type(x).__module__.startswith("gymnasium.") and not hasattr(x, "func")
            for x in layers(guest)
        )

    def begin(self, guest: Guest, key: int) -> Seen:
        if not self.is_self_contained:
            seed_spaces(guest, small_seed(key))
        result = guest.reset(seed=small_seed(key))
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise EnvError(f"reset must return an observation and an info, not {result!r:.100}")
        return result[0], self._mask(guest, result[1])

    def advance(self, guest: Guest, shown: Seen, move: Move) -> Outcome:  # noqa: ARG002
        result = guest.step(self.decisions.action(move))
        try:
            obs, reward, terminated, truncated, info = result
            reward = float(reward.item() if isinstance(reward, np.ndarray) else reward)
        except (TypeError, ValueError):
            wanted = "an observation, a number, terminated, truncated and an info"
            raise EnvError(f"step must return {wanted}, not {result!r:.200}") from None
        seen = obs, None if terminated else self._mask(guest, info)
        figures = figures_in(info) if terminated or truncated else None
        return seen, reward, bool(terminated), bool(truncated), figures

    def render(self, guest: Guest) -> Picture | None:
        return picture_of(guest)  # type: ignore[no-any-return]

    def configure(self, guest: Guest, settings: Mapping[str, Any]) -> None:
        set_wrapped_attributes(guest, settings)

    def _mask(self, guest: Guest, info: Mapping[str, Any]) -> Any:
        if self._has_method and "action_mask" not in info:
            return guest.get_wrapper_attr("action_masks")()
        return info.get("action_mask")
