# @package _global_
defaults: [/recipe/generic/muzero-mlp@_global_, _self_]
optim: {lr: 0.001}
# Chance seldom reaches the goal, so it must act on small differences from the start. One action
# changes little, and a strong consistency loss is what makes the model see that.
muzero:
  gamma: 0.98
  unroll_steps: 2
  value_coef: 1
  value_limit: 60
  bins: 101
  consistency_coef: 20
  search: {simulations: 3, least_gap: 1e-4}
replay: {ratio: 8, capacity: 50_000, min_fill: 2000}
rollout: {num_envs: 32}
