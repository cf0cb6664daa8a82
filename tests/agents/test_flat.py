"""The MLP and CNN encoders, and continuous actions."""

import threading

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, Tuple
from hypothesis import given
from hypothesis import strategies as st

import envs
from agents.compute import Compute
from agents.nets.actor_critic import ActorCritic
from agents.nets.images import fitting_convolutions
from agents.players import NetworkPlayer, QuickPlayer, player_for
from agents.policy import NetworkPolicy
from agents.ppo.objective import Goals, objective
from agents.ragged import concatenate
from envs.batch import Batch, Choice, Places, leading, no_entities
from envs.errors import ConfigError, EnvError
from envs.snake.env import Snake
from envs.streams import keys_for
from support.builders import make_ppo, net_config, scrambled
from support.guests import Echo
from support.hosts import hosted
from support.worlds import RICH, batch_of, random_batch, random_frame


def policy_for(spaces, compute=None, **net):
    network = scrambled(ActorCritic(spaces, net_config(**{"kind": "mlp"} | net)))
    return NetworkPolicy(network, compute or Compute())


def predict(policy, batch):
    frames = policy.compute.upload(policy.network.prepare(batch)[0])
    actions, value = policy.network(frames, policy.compute)
    return actions["move"].logits[: len(batch.choices["move"].actors.positions)], value


def test_a_frames_result_depends_on_neither_the_others_nor_padding(device):
    rng = np.random.default_rng(0)
    frames, exact = [random_frame(rng) for _ in range(9)], policy_for(RICH)
    alone = concatenate([predict(exact, batch_of([frame])) for frame in frames])
    rounded = policy_for(RICH, Compute(device=device, graphs=True))
    torch.testing.assert_close(
        predict(rounded, batch_of(frames)), alone, check_device=False, atol=1e-4, rtol=0
    )
    assert len(alone[0].unique(dim=0)) == len(alone[0]) > 9  # every actor has its own view


def test_hidden_entities_reach_only_the_value():
    policy, batch = policy_for(RICH), random_batch(0, 9)
    logits, value = predict(policy, batch)
    batch.entities.features[~batch.entities.visible, 0] += 1
    assert torch.equal(predict(policy, batch)[0], logits)
    assert not torch.equal(predict(policy, batch)[1], value)


def test_what_a_network_cannot_read_is_refused():
    with pytest.raises(EnvError, match=r"has 7 entities, and net\.max_entities is 3"):
        policy_for(RICH, max_entities=3).act(random_batch(0, 30))
    with pytest.raises(ConfigError, match="net=cnn needs an env that shows an image"):
        policy_for(RICH, kind="cnn")
    with pytest.raises(ConfigError, match="use net=cnn"):
        policy_for(Snake(1, observation="planes").spaces, kind="roguenet")


class Aim(envs.Env):
    """Each archer, and the frame itself, should answer with the number that it is shown."""

    spaces = envs.Spaces(
        entities={"Archer": ["goal"]},
        global_features=["goal"],
        actions={
            "own": envs.Continuous([10], [20]),
            "all": envs.Continuous([-np.inf], [np.inf], True),
        },
    )

    def reset(self, rng):
        self.goals, self.goal = (
            rng.choice([12.0, 18.0], (rng.integers(1, 3), 1)),
            rng.choice([-1, 1]),
        )
        return envs.Observation(
            entities={"Archer": self.goals},
            global_features=[self.goal],
            asks={"own": envs.Ask("Archer")},
        )

    def step(self, actions):
        misses = [abs(x - self.goals[i]).item() / 5 for i, x in actions["own"].items()]
        reward = -np.mean(misses) - abs(actions["all"].item() - self.goal)
        return envs.Observation(global_features=[0], reward=reward, terminated=True)


@pytest.mark.parametrize("net", [{"n_layer": 0}, {"kind": "mlp", "max_entities": 2}])
def test_continuous_actions_are_learned_per_actor_and_globally(net, device):
    env, compute = hosted(Aim, 64), Compute(device=device, graphs=device.type == "cuda")
    optim, net = {"lr": 0.02, "bs": 128}, net | {"action_std": 0.5}
    learner = make_ppo(env, net=net, ppo={"ent_coef": 0.0}, optim=optim, compute=compute)
    for update in range(30):
        learner.step(1 - update / 30)
    obs = env.observe()
    actions = learner.policy.act(obs)
    assert abs(actions["own"] - obs.entities.features).mean() < 0.8
    assert abs(actions["all"] - obs.global_features).mean() < 0.2


class Spot(envs.Env):
    """Says which half of a picture holds a dim dot."""

    spaces = envs.Spaces(
        images={"eye": (9, 12, 2)}, actions={"side": envs.Categorical(["top", "bottom"], True)}
    )

    def reset(self, rng):
        image, row = np.full((9, 12, 2), 200, np.uint8), rng.choice([1, 2, 6, 7])
        image[row, rng.integers(12), 1], self.side = 203, "top" if row < 4 else "bottom"
        self.obs = envs.Observation(images={"eye": image})
        return self.obs

    def step(self, actions):
        self.obs.reward, self.obs.terminated = actions["side"] == self.side, True
        return self.obs


@pytest.mark.parametrize("kind", ["cnn", "mlp"])
def test_images_are_read(kind, device):
    compute = Compute(device=device, graphs=device.type == "cuda")
    settings = {"ppo": {"ent_coef": 0.0}, "optim": {"lr": 0.003, "bs": 64}, "compute": compute}
    learner = make_ppo(hosted(Spot, 64), net={"kind": kind, "activation": "relu"}, **settings)
    assert [learner.step(1.0)["episode/return"] for _ in range(10)][-1] > 0.9


@pytest.mark.parametrize("side", [2, 5, 8, 9, 20, 63, 64, 84, 210])
def test_convolutions_fit_any_size(side):
    spaces = envs.Spaces(images={"eye": (side, side - 1, 3)}, actions=Spot.spaces.actions)
    (reader,) = ActorCritic(spaces, net_config(kind="cnn")).encoder.readers
    assert reader(torch.zeros(1, side, side - 1, 3)).shape == (1, reader.width)
    assert reader.width <= 81 * fitting_convolutions(side)[-1][0]


def test_a_convolution_far_wider_than_its_image_is_refused():
    spaces = envs.Spaces(images={"eye": (8, 6, 3)}, actions=Spot.spaces.actions)
    with pytest.raises(ConfigError, match="size 11 reaches past an image of 4 by 3"):
        ActorCritic(spaces, net_config(kind="cnn", convolutions=[[4, 3, 2], [4, 11, 1]]))


def test_the_quick_player_plays_as_the_whole_network_does():
    actions = {
        "pick": envs.Categorical(["a", "b", "c"], is_global=True),
        "turn": envs.Continuous([0, 0], [1, 9], is_global=True),
    }
    policy, rng = (
        policy_for(envs.Spaces(global_features=["x", "y"], actions=actions)),
        np.random.default_rng(0),
    )

    def batch():
        counts, features = rng.integers(0, 2, 9), rng.normal(size=(9, 2)).astype(np.float32)
        some = Places(counts, np.zeros(counts.sum(), np.int64))
        allowed = rng.permuted(np.tile([True, True, False], (counts.sum(), 1)), axis=1)
        return Batch(
            no_entities(9), features, {"pick": Choice(some, allowed), "turn": Choice(leading(9))}
        )

    def results(player):
        chosen = [player.act(x, keys_for(t, "act", 9)) for t, x in enumerate(batches)]
        pieces, loads = player.finish()
        return chosen, concatenate(pieces), loads

    batches, quick = [batch() for _ in range(4)], player_for(policy, 9)
    assert isinstance(quick, QuickPlayer)
    torch.testing.assert_close(results(quick), results(NetworkPlayer(policy)), atol=1e-4, rtol=0)


@given(
    features=st.sampled_from([1, 5, 16]),
    widths=st.lists(st.sampled_from([8, 24, 64]), min_size=1, max_size=3),
    activation=st.sampled_from(["tanh", "relu"]),
    separate=st.booleans(),
    frames=st.integers(1, 72),
)
def test_the_quick_gradient_is_autograds(features, widths, activation, separate, frames):
    actions, net = Tuple([Discrete(3), Box(-1, 1, (2,))]), {"kind": "mlp", "activation": activation}
    env = hosted(lambda: Echo(Box(-9, 9, (features,)), actions, (np.int8([1, 0, 1]), None)), 8)
    value = net | {"hidden": widths[::-1]} if separate else None
    learner = make_ppo(env, net=net | {"hidden": widths}, vf_net=value, steps=9)
    rollout = learner.collector.collect()
    scrambled(learner.network)
    goals = Goals(*np.random.default_rng(0).normal(size=(2, 72)))
    arguments = goals, np.random.default_rng(0).permutation(72)[:frames], 0.1, 0
    quick = learner.gradient(rollout, *arguments)
    assert learner._quick_gradient(rollout)
    learner.objective, learner._quick = objective, threading.local()
    plain = learner.gradient(rollout, *arguments)
    torch.testing.assert_close(quick, plain, rtol=1e-3, atol=1e-5 * plain.abs().max().item())
