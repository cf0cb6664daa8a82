# @package _global_
defaults: [/recipe/generic/muzero-mlp@_global_, _self_]
total_timesteps: 400_000
net: {hidden: [128, 128]}
optim: {lr: 0.0015, bs: 256}
muzero:
  gamma: 0.993
  unroll_steps: 2
  target_interval: 50
  value_coef: 1
  value_limit: 1000  # an early policy can fly off at full thrust, which costs many hundreds
  bins: 151
  consistency_coef: 20
  search: {simulations: 4}
replay: {ratio: 8}
rollout: {num_envs: 32}
