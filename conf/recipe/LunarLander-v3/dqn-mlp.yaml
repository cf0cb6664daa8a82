# @package _global_
defaults: [/recipe/generic/dqn-mlp@_global_, _self_]
total_timesteps: 300_000
dqn: {gamma: 0.995, n_step: 5}
replay: {capacity: 200_000}
