import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from agents.compute import Compute
from agents.config import OptimConfig
from agents.nets.actor_critic import ActorCritic
from agents.optimizer import Optimizer
from agents.policy import NetworkPolicy
from envs.batch import Batch, Choice, Entities, Places
from envs.errors import ConfigError, EnvError
from envs.spaces import Categorical, Spaces
from envs.streams import keys_for
from support import reference_net
from support.builders import GRID, PLACED, POLAR, PROJECTED, TRANSLATION, net_config, scrambled
from support.worlds import BASE, RICH, Probe, batch_of, random_batch, random_frame

BY_VECTOR = {"rotation_vec_features": ["hx", "hy"]}
NETS = {
    "bare": {},
    "no_layers": {"n_layer": 0, "readout": "actors"},
    "grid": {"relpos_encoding": GRID},
    "grid_actors": {"relpos_encoding": GRID | {"scale": 0.7}, "readout": "actors"},
    "line_ungated": {
        "relpos_encoding": PLACED | {"extent": [3], "position_features": ["y"], "value_gate": None}
    },
    "radial": {
        "relpos_encoding": PLACED
        | BY_VECTOR
        | {"extent": [5], "radial": True, "value_gate": "gelu"}
    },
    "rings": {
        "relpos_encoding": PLACED | {"extent": [4], "distance": True, "value_gate": "linear"}
    },
    "polar": {"relpos_encoding": POLAR | {"interpolate": False, "value_gate": "sigmoid"}},
    "polar_blended": {"relpos_encoding": POLAR | {"per_entity_values": True}},
    "projected": {"relpos_encoding": PROJECTED, "readout": "actors", "n_layer": 1},
    "projected_by_type": {
        "relpos_encoding": GRID | {"value_relpos_projection": True, "per_entity_projections": True}
    },
    "translated": {"translation": TRANSLATION, "relpos_encoding": GRID},
    "turned": {"translation": TRANSLATION | BY_VECTOR | {"add_dist_feature": True}},
    "turned_by_angle": {"translation": TRANSLATION | {"rotation_angle_feature": "angle"}},
    "mean": {"pooling": "mean"},
    "max": {"pooling": "max", "readout": "actors"},
    "meanmax": {"pooling": "meanmax"},
}


def rich_network(name, **settings):
    """Scrambled, and with normalisers that have seen some frames."""
    network, compute = scrambled(ActorCritic(RICH, net_config(**NETS[name], **settings))), Compute()
    network.absorb(
        network.measure(compute.upload(network.prepare(random_batch(9, 20))[0]), compute)
    )
    return network


def outputs(network, batch, compute=None, dropout_key=None):
    """The log-probabilities of the allowed options of each action, and then the values."""
    compute, found = compute or Compute(), []
    frames = network.prepare(batch)[0]
    actions, value = network.to(compute.device)(compute.upload(frames), compute, dropout_key)
    for name, (actors, _, allowed) in frames.decisions.items():
        log_probs = actions[name].log_probs[: len((allowed or actors).values)].cpu()
        found.append(
            log_probs[torch.from_numpy(allowed.values)] if allowed else log_probs.flatten()
        )
    return *found, value.cpu()


def gradient(network, results):
    flat = torch.cat(results)
    total = (flat * torch.arange(len(flat)).cos()).sum()
    grads = torch.autograd.grad(total, list(network.parameters()), materialize_grads=True)
    return torch.cat([grad.flatten().cpu().float() for grad in grads])


@pytest.mark.parametrize("name", NETS)
@pytest.mark.parametrize("path", ["fused", "plain", "rounded", "rounded_plain"])
def test_equals_a_frame_by_frame_reference(name, path, device):
    rng = np.random.default_rng(3)
    frames, network = [random_frame(rng) for _ in range(9)], rich_network(name)
    twin = copy.deepcopy(network).double()
    log_probs, values = zip(*[reference_net.predict(twin, frame) for frame in frames], strict=True)
    expected = (
        *[torch.cat([x[action] for x in log_probs]) for action in RICH.actions],
        torch.cat(values),
    )

    compute = Compute(device=device, fused="plain" not in path, graphs="rounded" in path)
    found = outputs(network, batch_of(frames), compute)
    torch.testing.assert_close(torch.cat(found), torch.cat(expected).float(), rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(
        gradient(network, found), gradient(twin, expected), rtol=1e-3, atol=2e-3
    )


@given(seed=st.integers(0, 999), name=st.sampled_from(["grid", "grid_actors", "meanmax"]))
def test_entity_order_changes_nothing(seed, name):
    rng, network = np.random.default_rng(seed), rich_network(name)
    frame = random_frame(rng)
    order = rng.permutation(len(frame["kinds"]))
    moved = np.argsort(order)
    shuffled = frame | {key: frame[key][order] for key in ("kinds", "features", "visible")}
    shuffled["move"] = moved[frame["move"][0]], frame["move"][1], None
    shuffled["aim"] = moved[frame["aim"][0]], frame["aim"][1], moved[frame["aim"][2]]
    before, after = (outputs(network, batch_of([f])) for f in (frame, shuffled))
    torch.testing.assert_close(before, after, rtol=1e-4, atol=1e-4)


@given(seed=st.integers(0, 999), name=st.sampled_from(["grid", "projected", "turned", "max"]))
def test_neighbours_in_the_batch_change_nothing(seed, name):
    rng, policy = np.random.default_rng(seed), NetworkPolicy(rich_network(name), Compute())
    frames, keys = [random_frame(rng) for _ in range(4)], keys_for(seed, "test", 4)
    alone = [outputs(policy.network, batch_of([frame])) for frame in frames]
    together = outputs(policy.network, batch_of(frames))
    torch.testing.assert_close(
        [torch.cat(x) for x in zip(*alone, strict=True)], together, rtol=1e-4, atol=1e-4
    )
    draws = [policy.act(batch_of([frame]), keys[i : i + 1]) for i, frame in enumerate(frames)]
    for action, drawn in policy.act(batch_of(frames), keys).items():
        assert drawn.tolist() == [x for draw in draws for x in draw[action]]


@pytest.mark.parametrize("name", ["grid", "grid_actors", "meanmax"])
def test_hidden_entities_reach_the_value_but_no_visible_actor(name):
    frame = random_frame(np.random.default_rng(4), most=12)
    frame["visible"], network = frame["kinds"] != BASE, rich_network(name)
    *actions, value = outputs(network, batch_of([frame]))
    frame["features"][frame["kinds"] == BASE] += 1
    *new_actions, new_value = outputs(network, batch_of([frame]))
    assert len(actions[0]) and all(map(torch.equal, actions, new_actions))
    assert (value - new_value).abs() > 1e-3


@pytest.mark.parametrize("counts", [[0, 2, 0], [0, 0]])
@pytest.mark.parametrize("net", [{}, {"readout": "actors"}, {"pooling": "meanmax"}])
@pytest.mark.parametrize("fused", [True, False])
def test_frames_without_entities_give_finite_results(counts, net, fused, device):
    counts, rows = np.array(counts), sum(counts)
    entities = Entities(counts, np.ones((rows, 1), np.float32), np.zeros(rows, np.int64))
    choices = {"pick": Choice(Places(counts, np.arange(rows)))}
    batch = Batch(entities, np.zeros((len(counts), 0), np.float32), choices)
    network = scrambled(ActorCritic(Probe.spaces, net_config(**net)))
    found = outputs(network, batch, Compute(device=device, fused=fused))
    assert found[-1].shape == counts.shape
    assert found[-1][0] == network.value.bias.cpu()
    assert torch.cat([*found, gradient(network, found)]).isfinite().all()


@pytest.mark.parametrize("rate", ["embd_pdrop", "resid_pdrop", "attn_pdrop"])
def test_dropout_follows_its_key_alone(rate, device):
    network, batch = rich_network("grid", **{rate: 0.3}), random_batch(0, 5)

    def value(key, **compute):
        key = None if key is None else torch.tensor(key, device=device)
        return outputs(network, batch, Compute(device=device, **compute), key)[-1]

    torch.testing.assert_close(
        value(None), outputs(rich_network("grid"), batch)[-1], rtol=1e-4, atol=1e-4
    )
    torch.testing.assert_close(value(1), value(1, fused=False, graphs=True), rtol=1e-4, atol=1e-4)
    assert not torch.allclose(value(1), value(2), atol=1e-3)


@pytest.mark.parametrize("name", ["grid", "meanmax"])
def test_bfloat16_is_near_float32(name, device):
    network, batch = rich_network(name), random_batch(0, 9)
    exact, rough = (outputs(network, batch, Compute(device=device, bf16=x)) for x in (False, True))
    assert 1e-4 < (exact[-1] - rough[-1]).norm() / exact[-1].norm() < 0.05
    assert torch.cosine_similarity(gradient(network, exact), gradient(network, rough), 0) > 0.98


def test_a_batch_too_large_for_one_pass_acts_the_same(monkeypatch):
    policy, batch = NetworkPolicy(rich_network("grid"), Compute()), random_batch(0, 30)
    keys = keys_for(0, "test", 30)
    whole, values = policy.play(batch, keys), policy.values(batch)
    monkeypatch.setattr("agents.compute._MEMORY_CHUNK", {"cpu": whole.loads.sum() // 3})
    pieces = policy.play(batch, keys)
    assert len(pieces.played) >= 3
    np.testing.assert_equal(pieces.actions, whole.actions)
    np.testing.assert_allclose(policy.values(batch), values, atol=1e-4)


def test_default_size_on_minefield_is_upstreams():
    spaces = Spaces(
        entities={"Vehicle": ("x", "y", "a", "t"), "Mine": ("x", "y"), "Target": ("x", "y")},
        actions={"move": Categorical(("left", "ahead", "right"))},
    )
    network = ActorCritic(spaces, net_config(d_model=32))
    assert sum(p.numel() for p in network.parameters()) == 26_084 + 4 * 32  # 4 unused columns


@pytest.mark.parametrize(
    ("net", "message"),
    [
        (
            {"relpos_encoding": GRID | {"position_features": ["x", "z"]}},
            "x, z, but Robot has x, y, angle",
        ),
        ({"relpos_encoding": GRID | {"exclude_entities": []}}, "Flag has clock"),
        (
            {"relpos_encoding": GRID | {"exclude_entities": ["Flog"]}},
            "no entity 'Flog', only Robot",
        ),
        ({"relpos_encoding": POLAR | {"rotation_angle_feature": "yaw"}}, "asks for yaw"),
        ({"translation": TRANSLATION | {"reference_entity": "Flag"}}, "Flag has clock"),
    ],
)
def test_names_that_the_env_lacks_fail_at_once(net, message):
    with pytest.raises(ConfigError, match=message):
        ActorCritic(RICH, net_config(**net))


def test_translation_needs_exactly_one_reference():
    config = net_config(translation=TRANSLATION | {"reference_entity": "Robot"})
    with pytest.raises(EnvError, match="one Robot in each frame"):
        ActorCritic(RICH, config).prepare(random_batch(0, 9))


@pytest.mark.parametrize(("rows", "net"), [(2049, {}), (100_001, {"pooling": "mean"})])
def test_frames_past_the_limit_are_refused(rows, net):
    batch = Probe(1, reward=None).observe()
    crowd = Entities(np.array([rows]), np.zeros((rows, 1), np.float32), np.zeros(rows, np.int64))
    with pytest.raises(EnvError, match=f"{rows:,} entities.*limit"):
        ActorCritic(Probe.spaces, net_config(**net)).prepare(batch._replace(entities=crowd))


def test_bad_numbers_never_reach_the_kernels_as_indices():
    policy, batch = NetworkPolicy(rich_network("polar_blended"), Compute()), random_batch(0, 4)
    batch.entities.features[:, 0] = np.nan
    assert policy.values(batch).shape == (4,)
    with pytest.raises(EnvError, match="shows nan"):
        policy.act(batch)


def test_selecting_frames_equals_building_them_afresh():
    rng = np.random.default_rng(0)
    frames, chosen = [random_frame(rng) for _ in range(20)], rng.random(20) < 0.5
    expected = batch_of([frame for frame, keep in zip(frames, chosen, strict=True) if keep])
    np.testing.assert_equal(batch_of(frames).select(chosen), expected)


@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("readout", ["tokens", "actors"])
@pytest.mark.parametrize(
    "relpos", [None, {"per_entity_values": True}, {"scale": 0.7, "position_features": ["y", "x"]}]
)
def test_the_twin_for_acting_is_the_network(layers, readout, relpos):
    entities = {**RICH.entities, "Flag": ("y", "x")}
    actions = {"move": RICH.actions["move"], "aim": RICH.actions["move"]}
    spaces = Spaces(entities=entities, global_features=RICH.global_features, actions=actions)
    relpos = relpos and {"extent": [2, 3], "position_features": ["x", "y"]} | relpos
    config = net_config(n_layer=layers, readout=readout, relpos_encoding=relpos)
    network, batch = scrambled(ActorCritic(spaces, config)), random_batch(0, 30)
    aim = batch.choices["aim"]._replace(allowed=None, targets=None)
    batch = batch._replace(choices={"move": batch.choices["move"], "aim": aim})
    quick, plain = (NetworkPolicy(network, Compute(fused=fused)) for fused in (True, False))
    for keys in (None, keys_for(0, "act", 30)):
        torch.testing.assert_close(
            quick.play(batch, keys), plain.play(batch, keys), atol=1e-4, rtol=0
        )
        np.testing.assert_equal(quick.act(batch, keys), plain.act(batch, keys))
        assert quick._local.twin
        Optimizer(OptimConfig(), list(network.parameters()), []).weights.mul_(
            0.9
        )  # which moves them
