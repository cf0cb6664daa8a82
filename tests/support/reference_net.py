"""RogueNet as its description reads: one frame and one pair at a time, in float64."""

import math

import numpy as np
import torch
from torch.nn import functional as F

from support.worlds import BASE, RICH

GATES = {"linear": lambda x: x, "relu": F.relu, "gelu": F.gelu, "sigmoid": torch.sigmoid}
NAMES = [*RICH.entities, "__global__"]


def heading(config, token):
    if config.rotation_angle_feature in token:
        angle = token[config.rotation_angle_feature]
        return math.cos(angle), math.sin(angle), angle
    if config.rotation_vec_features and config.rotation_vec_features[0] in token:
        x, y = (token[name] for name in config.rotation_vec_features)
        return x, y, math.atan2(y, x)
    return 1, 0, 0


def translated(config, token, base):
    if "x" not in token or token is base:
        return token
    cos, sin, _ = heading(config, base)
    dx, dy = token["x"] - base["x"], token["y"] - base["y"]
    x, y = cos * dx + sin * dy, cos * dy - sin * dx
    return token | {"x": x, "y": y, "distance": math.hypot(x, y)}


def blend(config, query, offset):
    if config.is_grid:
        cells = [
            np.clip(round(d / config.scale), -e, e) + e
            for d, e in zip(offset, config.extent, strict=True)
        ]
        return [(np.ravel_multi_index(cells, [2 * e + 1 for e in config.extent], order="F"), 1)]
    angles, rings, stride = [(0, 1)], [(0, 1)], 1
    if config.radial:
        stride = config.extent[0]
        turn = (
            (math.atan2(offset[1], offset[0]) - heading(config, query)[2])
            / math.tau
            * stride
            % stride
        )
        share = turn % 1 * config.interpolate
        angles = [(int(turn), 1 - share), ((int(turn) + 1) % stride, share)]
    if config.distance:
        last = config.extent[-1] - 1
        reach = min(math.hypot(*offset) / config.scale, last)
        share = reach % 1 * config.interpolate
        rings = [(int(reach), 1 - share), (min(int(reach) + 1, last), share)]
    return [(a + stride * r, wa * wr) for a, wa in angles for r, wr in rings]


def relative(module, query, key, kind):
    config, zero = module.config, torch.zeros(module.keys.shape[1])
    if "x" not in query or "x" not in key:
        return zero, zero
    offset = [query[name] - key[name] for name in config.position_features]
    rows, shift = blend(config, query, offset), kind * config.buckets * config.per_entity_values
    keys = sum(weight * module.keys[row] for row, weight in rows)
    values = sum(weight * module.values[row + shift] for row, weight in rows)
    if config.projects:
        raw = torch.tensor([*offset, math.hypot(*offset)], dtype=torch.float64)
        inputs = ((raw - module.normaliser.mean[0]) * module.normaliser.scale[0]).clamp(-5, 5)
        inputs, first = F.pad(inputs, (0, 1), value=1), 4 * kind * config.per_entity_projections
        if config.key_relpos_projection:
            keys = keys + inputs @ module.keys[config.buckets + first :][:4]
        if config.value_relpos_projection:
            values = values + inputs @ module.values[module.value_rows + first :][:4]
    return keys, values


def mixed(net, mix, u, i, tokens, kinds, visible):
    seen = [j for j in range(len(u)) if visible[j] or not visible[i]]
    if net.config.pooling:
        x = mix.input(u[seen])
        pools = {"mean": [x.mean(0)], "max": [x.amax(0)], "meanmax": [x.mean(0), x.amax(0)]}
        return mix.output(torch.cat(pools[net.config.pooling]))
    q, scores, values = mix.query(u[i]).view(net.config.n_head, -1), [], []
    for j in seen:
        rk, rv = relative(net.relpos, tokens[i], tokens[j], kinds[j]) if net.relpos else (0, 0)
        if net.relpos and net.relpos.gate:
            rv = rv * GATES[net.relpos.config.value_gate](net.relpos.gate(u[j]))
        scores.append((q * (mix.key(u[j]).view_as(q) + rk)).sum(1) / math.sqrt(q.shape[1]))
        values.append(mix.value(u[j]).view_as(q) + rv)
    return mix.output(
        (torch.stack(scores).softmax(0)[:, :, None] * torch.stack(values)).sum(0).flatten()
    )


def embedded(net, token, kind, clock):
    own = [token[name] for name in RICH.entities.get(NAMES[kind], ())]
    row = [*own, *[0] * (RICH.width - len(own)), clock, token.get("distance", 0)]
    row = torch.tensor(row[: net.normaliser.mean.shape[1]], dtype=torch.float64)
    row = ((row - net.normaliser.mean[kind]) * net.normaliser.scale[kind]).clamp(-5, 5)
    weight, bias, gain, offset = (
        net.embedding[n][kind] for n in ("weight", "bias", "gain", "offset")
    )
    return F.layer_norm(F.relu(row @ weight + bias), bias.shape, gain, offset)


def predict(network, frame):
    """The log-probabilities of the allowed options of each action, flat, and the value."""
    net, kinds, visible = network.encoder, [*frame["kinds"], 4], [*frame["visible"], True]
    tokens = [
        dict(zip(RICH.entities[NAMES[kind]], row.tolist(), strict=False))
        for kind, row in zip(frame["kinds"], frame["features"], strict=True)
    ] + [{}]
    shown = tokens
    if net.config.translation:
        shown = [translated(net.config.translation, t, tokens[kinds.index(BASE)]) for t in tokens]
    x = torch.stack(
        [embedded(net, *pair, frame["clock"]) for pair in zip(shown, kinds, strict=True)]
    )
    for block in net.blocks:
        u = block.mix_norm(x)
        x = x + torch.stack(
            [mixed(net, block.mix, u, i, tokens, kinds, visible) for i in range(len(x))]
        )
        x = x + block.down(F.gelu(block.up(block.mlp_norm(x))))

    move, aim, mode = network.heads
    robots, (aimers, _, mines), deciders = (
        frame["move"][0],
        frame["aim"],
        [len(x) - 1] * len(frame["mode"][0]),
    )
    logits = {
        "move": move.logits(x[robots]),
        "aim": aim.query(x[aimers]) @ aim.key(x[mines]).T / math.sqrt(net.config.d_qk),
        "mode": mode.logits(x[deciders]),
    }
    log_probs = {}
    for name, values in logits.items():
        allowed = torch.tensor(
            np.ones(values.shape, bool) if name == "mode" else frame[name][1]
        ).view_as(values)
        log_probs[name] = values.where(allowed, -math.inf).log_softmax(1)[allowed]
    read = {*robots, *mines, *deciders}
    if read and net.config.readout == "actors":
        x = x[sorted(read | {i for i, seen in enumerate(visible) if not seen})]
    return log_probs, network.value(x.mean(0))
