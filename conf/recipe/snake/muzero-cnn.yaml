# @package _global_
defaults: [/recipe/generic/muzero-cnn@_global_, _self_]
env: {kwargs: {observation: planes}}
muzero: {gamma: 0.97, value_limit: 100}
