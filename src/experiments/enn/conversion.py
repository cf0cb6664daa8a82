"""Turns an enn-trainer checkpoint or config into ours."""

import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from agents.compute import Compute
from agents.nets.actor_critic import ActorCritic
from agents.nets.config import NetConfig
from agents.policy import NetworkPolicy
from envs.registry import make_env
from envs.settings import build
from envs.spaces import SelectEntity
from experiments.checkpoint import write_facts
from experiments.config.schema import TrainConfig
from experiments.enn import files
from experiments.enn.config import translate
from experiments.enn.files import AGENT, CONFIG, STATE, VALUE_FUNCTION, ConversionError, blaming
from experiments.enn.weights import state_for
from experiments.folder import CONFIG_FILE, write_yaml


def convert(source: Path, out: Path) -> list[str]:
    """Write a YAML file for a config, or a checkpoint folder. Returns notes for the user."""
    if out.exists():
        raise ConversionError(f"{out} already exists: choose another out=")
    found = files.read_files(source)
    with blaming(f"the config of {source}"):
        data, notes = translate(files.parse_ron(found[CONFIG]))
        config = build(TrainConfig, data)
    if AGENT not in found:
        write_yaml(out, _plain(config, has_env="env" in data))
        return notes

    config.net.upstream_quirks = True
    if config.vf_net:
        config.vf_net.upstream_quirks = True
        if VALUE_FUNCTION not in found:
            config.vf_net = None
            notes.append("the separate value network is not in the source, so values are untrained")
    with blaming(f"{STATE} of {source}"):
        state = files.parse_ron(found[STATE])
        spaces, step = files.parse_spaces(state), int(state["step"])
    if SelectEntity() not in spaces.actions.values():
        config.net.d_qk = NetConfig.d_qk  # we refuse another value where it has no effect
    if data.get("env", {}).get("id") == "not_hotdog":  # upstream's labels are the wrong way round
        spaces = replace(spaces, actions=make_env("not_hotdog", {}, 1).spaces.actions)
    with blaming(f"the weights of {source}"):
        network = ActorCritic(spaces, config.net, config.vf_net)
        value_function = files.parse_weights(found[VALUE_FUNCTION]) if config.vf_net else None
        network.load_state_dict(
            state_for(network, files.parse_weights(found[AGENT]), value_function)
        )

    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        draft = Path(scratch) / "checkpoint"
        write_yaml(draft / CONFIG_FILE, _plain(config, has_env="env" in data))
        NetworkPolicy(network, Compute()).save(draft)
        write_facts(draft, {"step": step, "env": data.get("env")})
        draft.rename(out)
    return notes


def _plain(config: TrainConfig, *, has_env: bool) -> dict[str, Any]:
    """Without an env, the id is null, so that using the config asks for one."""
    return asdict(config) | ({} if has_env else {"env": {"id": None}})
