# @package _global_
defaults: [/recipe/generic/muzero-mlp@_global_, _self_]
env: {kwargs: {observation: rays}}
muzero: {gamma: 0.97, value_limit: 100}
