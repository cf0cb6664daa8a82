# @package _global_
defaults: [/recipe/generic/dqn-cnn@_global_, _self_]
env: {kwargs: {observation: planes}}
