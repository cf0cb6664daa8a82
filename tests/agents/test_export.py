import numpy as np
import pytest

import envs
from agents.compute import Compute
from agents.export import export
from agents.nets.actor_critic import ActorCritic
from agents.policy import NetworkPolicy
from envs.batch import Batch, Choice, leading, no_entities
from support.builders import GRID, PROJECTED, TRANSLATION, net_config, scrambled
from support.worlds import RICH, batch_of, random_batch, random_frame

onnxruntime = pytest.importorskip("onnxruntime")


def exported(spaces, net, sample, folder):
    """A policy whose normalisers have learned, and a function that runs its graph."""
    network, compute = scrambled(ActorCritic(spaces, net_config(**net))), Compute()
    network.absorb(network.measure(compute.upload(network.prepare(sample)[0]), compute))
    export(network, folder / "policy.onnx")
    session = onnxruntime.InferenceSession(folder / "policy.onnx")
    return NetworkPolicy(network, compute), lambda feed: session.run(None, feed)


def feed_of(frame):
    """The graph's inputs. It takes entities type by type, so positions change."""
    kinds = frame["kinds"]
    position = np.argsort(np.argsort(kinds, kind="stable"))
    feed = {
        f"entities.{name}": frame["features"][kinds == kind, : len(features)]
        for kind, (name, features) in enumerate(RICH.entities.items())
    }
    (movers, moves, _), (aimers, aims, mines) = frame["move"], frame["aim"]
    return feed | {
        "hidden": position[~frame["visible"]],
        "global_features": np.float32([frame["clock"]]),
        **{"move.actors": position[movers], "move.allowed": moves},
        **{"aim.actors": position[aimers], "aim.targets": position[mines]},
        **{"aim.allowed": aims.reshape(len(aimers), len(mines)), "mode.allowed": np.ones(2, bool)},
    }


@pytest.mark.parametrize(
    "net",
    [
        {"relpos_encoding": GRID, "readout": "actors"},
        {"relpos_encoding": PROJECTED, "translation": TRANSLATION | {"add_dist_feature": True}},
        {"pooling": "meanmax", "n_layer": 1},
        {"kind": "mlp", "max_entities": 60},
    ],
    ids=["grid", "polar", "pooling", "mlp"],
)
def test_the_graph_is_the_policy_for_any_number_of_entities(net, tmp_path):
    (policy, run), rng = (
        exported(RICH, net, random_batch(0, 50), tmp_path),
        np.random.default_rng(1),
    )
    for most in [1, 2, 3, *[6] * 10, 20, 60, 60]:
        frame = random_frame(rng, most) | {"mode": (np.zeros(1, np.int64), None, None)}
        for found, logits in zip(
            run(feed_of(frame)), policy.logits(batch_of([frame])).values(), strict=True
        ):
            np.testing.assert_allclose(found.ravel(), np.exp(logits).ravel(), atol=1e-4)


def test_images_and_continuous_actions(tmp_path):
    actions = {
        "push": envs.Continuous([0, -np.inf], [1, 3], True),
        "go": envs.Categorical(["a", "b"], True),
    }
    spaces = envs.Spaces(global_features=["x"], images={"eye": (9, 9, 2)}, actions=actions)

    def batch(size, rng=np.random.default_rng(0)):  # noqa: B008
        choices = dict.fromkeys(actions, Choice(leading(size)))
        images = {"eye": rng.integers(0, 255, (size, 9, 9, 2), np.uint8)}
        return Batch(no_entities(size), rng.normal(5, 2, (size, 1)).astype("f"), choices, images)

    (policy, run), one = exported(spaces, {"kind": "cnn"}, batch(9), tmp_path), batch(1)
    feed = {"global_features": one.global_features[0], "go.allowed": np.array([False, True])}
    push, go = run(feed | {"images.eye": one.images["eye"][0].astype("f")})
    np.testing.assert_allclose(push, policy.act(one)["push"][0], atol=1e-4)
    assert go.tolist() == [0, 1]
