# @package _global_
defaults: [/recipe/generic/dqn-mlp@_global_, _self_]
total_timesteps: 100_000
dqn: {n_step: 8}
