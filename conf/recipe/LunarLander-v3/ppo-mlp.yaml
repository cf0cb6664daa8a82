# @package _global_
defaults: [/recipe/generic/ppo-mlp@_global_, _self_]
total_timesteps: 800_000
optim: {lr: 0.002}
ppo: {gamma: 0.995, gae_lambda: 0.97}
rollout: {num_envs: 32, steps: 64}
