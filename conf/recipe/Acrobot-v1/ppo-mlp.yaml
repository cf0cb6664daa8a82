# @package _global_
defaults: [/recipe/generic/ppo-mlp@_global_, _self_]
total_timesteps: 300_000
ppo: {ent_coef: 0.0, gae_lambda: 0.9}
rollout: {steps: 32}
