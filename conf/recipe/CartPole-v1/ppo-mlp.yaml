# @package _global_
defaults: [/recipe/generic/ppo-mlp@_global_, _self_]
total_timesteps: 50_000
optim: {bs: 256}
rollout: {steps: 64}
