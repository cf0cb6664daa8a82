"""Small networks and learners for tests. They share one width, so that few kernels compile."""

import torch

from agents.compute import Compute
from agents.config import OptimConfig, RolloutConfig
from agents.nets.actor_critic import ActorCritic
from agents.nets.config import NetConfig
from agents.ppo.config import PPOConfig
from agents.ppo.learner import PPO
from agents.ppo.rollout import Collector
from envs.settings import build

PLACED = {"position_features": ["x", "y"], "exclude_entities": ["Flag"]}
GRID = {**PLACED, "extent": [2, 3], "per_entity_values": True}
POLAR = {
    **PLACED,
    "extent": [4, 3],
    "radial": True,
    "distance": True,
    "interpolate": True,
    "scale": 1.5,
    "rotation_angle_feature": "angle",
}
PROJECTED = {**POLAR, "key_relpos_projection": True, "value_relpos_projection": True}
TRANSLATION = {"reference_entity": "Base", "position_features": ["x", "y"]}


def net_config(**settings):
    return build(NetConfig, {"d_model": 16, "n_head": 2, **settings})


def scrambled(network, seed=0):
    """The network with weights large enough for every part to matter."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.add_(torch.randn(parameter.shape, generator=generator) * 0.2)
    return network


def make_ppo(env, *, net=None, ppo=None, optim=None, steps=4, groups=1, compute=None, **others):
    rollout = RolloutConfig(num_envs=env.num_envs, steps=steps, groups=groups)
    vf_net = others.pop("vf_net", None)
    network = ActorCritic(env.spaces, net_config(**net or {}), vf_net and net_config(**vf_net))
    first_env, seed = others.pop("first_env", 0), others.pop("seed", 0)
    compute = compute or Compute()
    return PPO(
        PPOConfig(**ppo or {}),
        OptimConfig(**{"bs": rollout.frames, **(optim or {})}),
        Collector(env, network, rollout, compute, seed=seed, first_env=first_env),
        **{"total_steps": 10**9, "seed": seed, **others},
    )


def weights(learner):
    state = learner.policy.network.state_dict()
    return torch.cat([tensor.detach().flatten().cpu().double() for tensor in state.values()])
