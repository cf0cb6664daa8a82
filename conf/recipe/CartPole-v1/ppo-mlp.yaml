# @package _global_
defaults: [/recipe/generic/ppo-mlp@_global_, _self_]
total_timesteps: 100_000
optim: {lr: 0.0015, bs: 256}
rollout: {steps: 64}
