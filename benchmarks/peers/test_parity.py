"""`make parity`: our network against the installed rogue-net, in the peers' venv."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from enn_trainer import load_checkpoint
from entity_gym import env as gym
from entity_gym.env.vec_env import VecCategoricalActionMask, VecSelectEntityActionMask
from entity_gym.simple_trace import Tracer
from ragged_buffer import RaggedBufferBool, RaggedBufferF32, RaggedBufferI64
from rogue_net.relpos_encoding import RelposEncodingConfig
from rogue_net.rogue_net import RogueNet, RogueNetConfig
from rogue_net.translate_positions import TranslationConfig

from agents.compute import Compute
from agents.nets.actor_critic import ActorCritic
from envs.batch import Batch, Choice, Entities, leading
from envs.spaces import Categorical, SelectEntity, Spaces
from experiments.checkpoint import load_policy
from experiments.enn.conversion import convert
from experiments.enn.weights import state_for
from support.builders import net_config, scrambled

SPACES = Spaces(
    entities={
        "Ship": ("x", "y", "angle", "hx", "hy"),
        "Rock": ("size", "y", "x"),
        "Ore": ("x", "y"),
    },
    global_features=("clock",),
    actions={"move": Categorical(("a", "b", "c")), "aim": SelectEntity()},
)
GLOBAL = replace(
    SPACES, global_features=("x", "y"), actions={"mode": Categorical(("a", "b"), is_global=True)}
)
XY, ANGLE = {"position_features": ["x", "y"]}, {"rotation_angle_feature": "angle"}
VECTOR, BLEND = {"rotation_vec_features": ["hx", "hy"]}, {"interpolate": True}
GRID = XY | {"extent": [3, 2]}
RADIAL, RINGS = XY | {"extent": [6], "radial": True}, XY | {"extent": [4], "distance": True}
POLAR = RADIAL | {"extent": [6, 3], "distance": True, "scale": 1.7}
PROJECTED = {"key_relpos_projection": True, "value_relpos_projection": True}
RELATIVE = {
    "grid": GRID,
    "grid_scaled_by_type": GRID | {"scale": 0.6, "per_entity_values": True},
    **{f"gate_{gate}": GRID | {"value_gate": gate} for gate in ("linear", "gelu", "sigmoid", None)},
    "radial": RADIAL | ANGLE,
    "radial_by_vector": RADIAL | VECTOR,
    "radial_blended": RADIAL | ANGLE | BLEND,
    "rings": RINGS,
    "rings_blended": RINGS | BLEND | {"scale": 0.8},
    "polar": POLAR | ANGLE,
    "polar_blended": POLAR | VECTOR | BLEND | {"per_entity_values": True},
    "key_projection": GRID | {"key_relpos_projection": True},
    "projections": RADIAL | ANGLE | BLEND | PROJECTED,
    "projections_by_type": GRID | PROJECTED | {"per_entity_projections": True},
}
FROM_SHIP = XY | {"reference_entity": "Ship"}
MODES = {
    "bare": (SPACES, {}),
    "no_layers": (SPACES, {"n_layer": 0}),
    "featureless": (
        replace(SPACES, entities={**SPACES.entities, "Dust": ()}, global_features=()),
        {},
    ),
    "global_action": (GLOBAL, {}),
    "global_action_on_a_grid": (GLOBAL, {"relpos_encoding": GRID | {"per_entity_values": True}}),
    "translated": (SPACES, {"translation": FROM_SHIP | {"add_dist_feature": True}}),
    "turned_by_angle": (SPACES, {"translation": FROM_SHIP | ANGLE}),
    "turned_on_a_grid": (SPACES, {"translation": FROM_SHIP | VECTOR, "relpos_encoding": GRID}),
    **{name: (SPACES, {"relpos_encoding": relpos}) for name, relpos in RELATIVE.items()},
}


def random_batch(spaces, seed, hide=False, centre=0, spread=2):
    """Frames in type order, as upstream needs. The first type has one entity, which acts."""
    rng, widths = np.random.default_rng(seed), np.array([len(x) for x in spaces.entities.values()])
    counts = rng.integers(0, 5, (12, len(widths)))
    counts[:, :1] = 1
    kinds = np.repeat(np.tile(np.arange(len(widths)), 12), counts.ravel())
    features = rng.normal(centre, spread, (len(kinds), spaces.width))
    features *= np.arange(spaces.width) < widths[kinds, None]
    visible = rng.random(len(kinds)) < 0.7 if hide else None
    entities = Entities(counts.sum(1), features.astype(np.float32), kinds, visible)
    choices = {}
    for name, space in spaces.actions.items():
        if isinstance(space, SelectEntity):
            choices[name] = Choice(leading(12), targets=entities.where(kinds != 1))
        else:
            allowed = rng.random((12, len(space.labels))) < 0.8
            choices[name] = Choice(leading(12), allowed | (np.arange(len(space.labels)) == 0))
    return Batch(
        entities, rng.normal(0, 2, (12, len(spaces.global_features))).astype(np.float32), choices
    )


def their_outputs(net, spaces, batch):
    """The log-probabilities of the allowed options of each action, flat, and then the values."""
    counts, features, kinds, visible = batch.entities
    frames, ones = np.repeat(np.arange(batch.size), counts), np.ones(batch.size, np.int64)
    entities, seen, masks = {}, {}, {}
    for kind, (name, own) in enumerate(spaces.entities.items()):
        rows, lengths = kinds == kind, np.bincount(frames[kinds == kind], minlength=batch.size)
        entities[name] = RaggedBufferF32.from_flattened(features[rows, : len(own)].copy(), lengths)
        if visible is not None:
            seen[name] = RaggedBufferBool.from_flattened(visible[rows, None].copy(), lengths)
    if spaces.global_features:
        entities["__global__"] = RaggedBufferF32.from_flattened(batch.global_features, ones)

    def ragged(places):
        return RaggedBufferI64.from_flattened(places.positions[:, None].copy(), places.counts)

    for name, (actors, allowed, targets) in batch.choices.items():
        if targets:
            masks[name] = VecSelectEntityActionMask(ragged(actors), ragged(targets))
        else:
            actors = actors._replace(positions=counts * spaces.actions[name].is_global)  # noqa: PLW2901
            masks[name] = VecCategoricalActionMask(
                ragged(actors), RaggedBufferBool.from_flattened(allowed, ones)
            )
    *_, values, logits = net.get_action_and_auxiliary(entities, seen, masks, Tracer(False))
    return torch.cat([*[x[x > -1e8] for x in logits.values()], values["value"].flatten()])


def our_outputs(network, batch):
    actions, value = network(Compute().upload(network.prepare(batch)[0]), Compute())
    return torch.cat([*[x.log_probs[x.log_probs > -1e8] for x in actions.values()], value])


def upstream_network(spaces, settings):
    def action(space):
        if isinstance(space, SelectEntity):
            return gym.SelectEntityActionSpace()
        kind = gym.GlobalCategoricalActionSpace if space.is_global else gym.CategoricalActionSpace
        return kind(list(space.labels))

    sections = {"relpos_encoding": RelposEncodingConfig, "translation": TranslationConfig}
    settings = {k: sections[k](**v) if k in sections else v for k, v in settings.items()}
    entities = {name: gym.Entity(list(features)) for name, features in spaces.entities.items()}
    return RogueNet(
        RogueNetConfig(d_model=16, **settings),
        gym.ObsSpace(global_features=list(spaces.global_features), entities=entities),
        {name: action(space) for name, space in spaces.actions.items()},
        regression_heads={"value": 1},
    )


@pytest.mark.parametrize("hide", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_outputs_and_gradients_on_random_weights(mode, hide):
    spaces, settings = MODES[mode]
    torch.manual_seed(0)
    theirs = scrambled(upstream_network(spaces, settings))
    their_outputs(theirs, spaces, random_batch(spaces, 0))  # gives its normalisers statistics
    ours = ActorCritic(spaces, net_config(**settings, upstream_quirks=True))
    ours.load_state_dict(state_for(ours, theirs.eval().state_dict(), None))

    batch = random_batch(spaces, 1, hide)
    found, expected = our_outputs(ours, batch), their_outputs(theirs, spaces, batch)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)

    for outputs in (found, expected):
        (outputs * torch.arange(len(outputs)).cos()).mean().backward()
    grads = {
        n: p.grad for n, p in theirs.named_parameters(remove_duplicate=False) if p.grad is not None
    }
    expected = state_for(ours, theirs.state_dict() | grads, None)
    for name, parameter in ours.named_parameters():
        grad, wanted = parameter.grad, expected[name]
        if mode == "projections_by_type" and name.endswith(("relpos.keys", "relpos.values")):
            # Each of its three maps gets the sum of what our three get.
            grad, wanted = (
                torch.cat([x[:-12], x[-12:].view(3, 4, -1).sum(0) / n])
                for x, n in ((grad, 1), (wanted, 9))
            )
        torch.testing.assert_close(grad, wanted, rtol=1e-4, atol=1e-4, msg=name)


def assert_same_policy(source, out):
    convert(source, out)
    ours, state = load_policy(out).network, load_checkpoint(str(source)).state
    for seed, scale in enumerate((1, 5, 300)):
        batch = random_batch(ours.spaces, seed, centre=scale, spread=scale)
        with torch.no_grad():
            expected = their_outputs(state.agent.eval(), ours.spaces, batch)
            if state.value_function:
                values = their_outputs(state.value_function.eval(), ours.spaces, batch)[-12:]
                expected[-12:] = values
            found = our_outputs(ours, batch)
        torch.testing.assert_close(found[:-12].exp(), expected[:-12].exp(), rtol=0, atol=1e-5)
        torch.testing.assert_close(found[-12:], expected[-12:], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["simple", "relpos-encoding", "pve-relpos-16m"])
def test_published_checkpoints(name, tmp_path):
    if "ENNEAD_TEST_DATA" not in os.environ:
        pytest.skip("ENNEAD_TEST_DATA does not name the folder with roguenet-checkpoints/")
    source = Path(os.environ["ENNEAD_TEST_DATA"]) / "roguenet-checkpoints" / name
    assert_same_policy(source, tmp_path / "out")


@pytest.mark.parametrize(
    ("env", "kwargs", "rest"),
    [
        (
            "MultiSnake",
            {},
            'net: (relpos_encoding: (extent: [4, 4], position_features: ["x", "y"]))',
        ),
        (
            "Minefield",
            {},
            'net: (translation: (reference_entity: "Vehicle", '
            'position_features: ["x_pos", "y_pos"]))',
        ),
        ("PickMatchingBalls", {"max_balls": 6}, "vf_net: (d_model: 8)"),
        ("Xor", {}, "net: (n_layer: 1)"),
        ("NotHotdog", {}, "net: (d_model: 8)"),
    ],
)
def test_checkpoints_that_enn_trainer_writes(env, kwargs, rest, tmp_path):
    (tmp_path / "config.ron").write_text(
        f'(version: 4, env: (id: "{env}", kwargs: {json.dumps(json.dumps(kwargs))}), {rest},'
        "total_timesteps: 512,"
        "rollout: (num_envs: 8, steps: 16, processes: 1), optim: (bs: 64, lr: 0.01))"
    )
    command = [
        sys.executable,
        "-m",
        "enn_trainer.train",
        "--config=config.ron",
        "--checkpoint-dir=saved",
    ]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert_same_policy(next((tmp_path / "saved").iterdir()), tmp_path / "out")
