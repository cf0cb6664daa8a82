"""Builds the policy that a folder holds."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agents.compute import Compute
from agents.grpo.config import require_language_models
from agents.muzero.config import MuZeroConfig
from agents.muzero.model import Model
from agents.muzero.policy import SearchPolicy
from agents.nets.actor_critic import ActorCritic
from agents.nets.config import NetConfig
from agents.policy import NetworkPolicy
from agents.stored import SETTINGS_FILE, StoredPolicy
from envs.settings import build
from envs.spaces import Spaces

if TYPE_CHECKING:
    from agents.grpo.policy import LanguagePolicy


def load(folder: Path, compute: Compute) -> "StoredPolicy[Any] | LanguagePolicy":
    """The inverse of a policy's `save`."""
    saved = json.loads((folder / SETTINGS_FILE).read_bytes())
    if "grpo" in saved:
        require_language_models()
        from agents.grpo.policy import LanguagePolicy

        return LanguagePolicy.load(folder, saved, compute)
    spaces, config = Spaces.from_dict(saved["spaces"]), build(NetConfig, saved["net"], "net")
    policy: StoredPolicy[Any]
    if "muzero" in saved:
        model = Model(spaces, config, build(MuZeroConfig, saved["muzero"], "muzero"))
        policy = SearchPolicy(model, compute)
    else:
        value_config = saved["vf_net"] and build(NetConfig, saved["vf_net"], "vf_net")
        policy = NetworkPolicy(ActorCritic(spaces, config, value_config), compute)
    policy.load_weights(folder)
    return policy
