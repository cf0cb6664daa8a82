# @package _global_
defaults: [/recipe/generic/dqn-mlp@_global_, _self_]
env: {kwargs: {observation: rays}}
