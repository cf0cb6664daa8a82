"""A trained policy that takes and gives what its env does."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from agents.learner import LearnedPolicy
from agents.stored import StoredPolicy
from envs.batch import Batch
from envs.errors import EnvError
from envs.hosting.adapter import Interpreter
from envs.hosting.entity_gym import EntityGymAdapter
from envs.hosting.own import OwnAdapter
from envs.hosting.scenes import SceneAdapter
from envs.single import Observation
from envs.streams import Keys, drawn_keys
from envs.validation import check_features, check_options


class Agent:
    """What `load_policy` returns. It is a `LearnedPolicy` too."""

    def __init__(self, policy: StoredPolicy[Any]) -> None:
        self.policy, self.network, self.spaces = policy, policy.network, policy.spaces
        self.compute, self.logits = policy.compute, policy.logits
        self.save, self.load_weights = policy.save, policy.load_weights
        self._interpreters: dict[type, Interpreter] = {}

    def act(
        self,
        observation: Any,
        keys: Keys | None = None,
        *,
        mask: Any = None,
        rng: np.random.Generator | None = None,
    ) -> Any:
        """The action for an observation: the likeliest, or with `rng` a draw.

        Args:
            observation: ours, Gymnasium's or entity-gym's. A `Batch` gives an array per action.
            keys: for a `Batch`, one per frame to draw with.
            mask: a Gymnasium env's `action_mask`.
        """
        if (mask if isinstance(observation, Batch) else keys) is not None:
            raise EnvError("a Batch holds its own masks, and only a Batch takes keys")
        if isinstance(observation, Batch):
            return self.policy.act(observation, drawn_keys(rng, observation.size) if rng else keys)
        return self.act_many([observation], masks=[mask], rng=rng)[0]

    def act_many(
        self,
        observations: Sequence[Any],
        *,
        masks: Sequence[Any] | None = None,
        rng: np.random.Generator | None = None,
    ) -> list[Any]:
        """`act` for each of some observations, in one pass."""
        if not len(observations):
            return []
        kind = type(observations[0])
        if kind not in self._interpreters:
            self._interpreters[kind] = self._interpreter(kind)
        own = self._interpreters[kind]
        masks = [None] * len(observations) if masks is None else masks
        if isinstance(own, SceneAdapter) and any(mask is not None for mask in masks):
            raise EnvError("only Gymnasium's observations take a mask: the others hold their own")
        shown = [own.read(*pair) for pair in zip(observations, masks, strict=True)]
        batch, where = own.batch(shown), "observation {}".format
        check_features(self.spaces, batch, where)
        check_options(batch, where)
        actions = self.policy.decide(batch, drawn_keys(rng, batch.size))
        return list(map(own.action, shown, own.moves(actions, shown)))

    def _interpreter(self, kind: type) -> Interpreter:
        if issubclass(kind, Observation):
            return OwnAdapter(self.spaces, validate=True)
        if any(base.__module__.startswith("entity_gym.") for base in kind.__mro__):
            return EntityGymAdapter(self.spaces, validate=True)
        if saved := (self.spaces.origin or {}).get("gymnasium"):
            from envs.hosting.gym.adapter import Translator
            from envs.hosting.gym.saving import from_data

            return Translator(*map(from_data, saved))
        raise EnvError(f"this policy takes an envs.Observation, not a {kind.__name__}")


def for_users(policy: LearnedPolicy) -> LearnedPolicy:
    """A learner's policy as `load_policy` would give it."""
    return Agent(policy) if isinstance(policy, StoredPolicy) else policy
