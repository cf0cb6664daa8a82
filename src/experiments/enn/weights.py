"""rogue-net's tensors, under our names and in our layout."""

from collections.abc import Mapping

import torch
from torch import Tensor

from agents.frames import token_features
from agents.nets.actor_critic import ActorCritic
from agents.nets.relpos import RelativePositions
from agents.nets.roguenet import RogueNet
from envs.spaces import Categorical

Weights = Mapping[str, Tensor]
_BLOCK = {
    **{"mix_norm": "ln1", "mlp_norm": "ln2", "up": "mlp.0", "down": "mlp.2"},
    **{f"mix.{name}": f"attn.{name}" for name in ("query", "key", "value")},
    "mix.output": "attn.proj",
}


def state_for(
    network: ActorCritic, agent: Weights, value_function: Weights | None
) -> dict[str, Tensor]:
    """A state dict for `network`, from upstream's agent and any separate value function."""
    types = list(token_features(network.spaces))
    state = _layer(value_function or agent, "auxiliary_heads.value", "value")
    for number, (name, space) in enumerate(network.spaces.actions.items()):
        layers = {"query": "query_proj", "key": "key_proj"}
        for ours, theirs in (
            {"logits": "proj"} if isinstance(space, Categorical) else layers
        ).items():
            state |= _layer(agent, f"action_heads.{name}.{theirs}", f"heads.{number}.{ours}")
    for name, weights in (("encoder", agent), ("value_encoder", value_function)):
        if weights is not None:
            own = _encoder(getattr(network, name), types, weights)
            state |= {f"{name}.{key}": tensor for key, tensor in own.items()}
    return state


def _layer(weights: Weights, theirs: str, ours: str) -> dict[str, Tensor]:
    return {f"{ours}.{kind}": weights[f"{theirs}.{kind}"] for kind in ("weight", "bias")}


def _moments(weights: Weights, name: str) -> Tensor:
    parts = [weights[f"{name}.{part}"].double() for part in ("count", "mean", "squares_sum")]
    return torch.stack(torch.broadcast_tensors(*parts))


def _encoder(net: RogueNet, types: list[str], weights: Weights) -> dict[str, Tensor]:
    layers = {name: torch.zeros_like(tensor) for name, tensor in net.embedding.items()}
    moments = torch.zeros_like(net.normaliser.moments)
    for kind, (name, columns) in enumerate(zip(types, net.used_columns, strict=True)):
        own = f"embedding.embeddings.{name}"
        if not any(columns):
            layers["offset"][kind] = weights[f"{own}.embedding"][0]
            continue
        moments[:, kind, columns] = _moments(weights, f"{own}.0")
        layers["weight"][kind, columns] = weights[f"{own}.1.weight"].T
        for ours, theirs in (("bias", "1.bias"), ("gain", "3.weight"), ("offset", "3.bias")):
            layers[ours][kind] = weights[f"{own}.{theirs}"]
    state = {f"embedding.{name}": tensor for name, tensor in layers.items()}
    state["normaliser._extra_state"] = moments
    for block in range(len(net.blocks)):
        for ours, theirs in _BLOCK.items():
            state |= _layer(weights, f"backbone.blocks.{block}.{theirs}", f"blocks.{block}.{ours}")
    return state | (_relpos(net.relpos, types, weights) if net.relpos else {})


def _relpos(relpos: RelativePositions, types: list[str], weights: Weights) -> dict[str, Tensor]:
    config, own, state = relpos.config, "backbone.relpos_encoding", {}

    def rows(name: str) -> Tensor:
        return torch.cat([weights[f"{own}.{name}.weight"].T, weights[f"{own}.{name}.bias"][None]])

    for table, name, projects in (
        ("keys", "kproj", config.key_relpos_projection),
        ("values", "vproj", config.value_relpos_projection),
    ):
        parts = [weights[f"{own}.{table}.weight"]]
        if projects and config.per_entity_projections:  # upstream applies them all at once
            parts += [torch.stack([rows(f"{name}.{kind}") for kind in types]).sum(0)] * len(types)
        elif projects:
            parts.append(rows(name))
        state[f"relpos.{table}"] = torch.cat(parts)
    if config.projects:
        state["relpos.normaliser._extra_state"] = _moments(weights, f"{own}.relpos_norm")[:, None]
    return state | (_layer(weights, f"{own}.value_gate_proj", "relpos.gate") if relpos.gate else {})
