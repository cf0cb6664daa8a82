# @package _global_
defaults: [/recipe/generic/muzero-mlp@_global_, _self_]
total_timesteps: 50_000
muzero: {gamma: 0.99, search: {simulations: 8}}
replay: {ratio: 12}
