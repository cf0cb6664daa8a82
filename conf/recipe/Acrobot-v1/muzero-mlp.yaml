# @package _global_
defaults: [/recipe/generic/muzero-mlp@_global_, _self_]
optim: {lr: 0.001}
# Chance seldom reaches the goal. So the search heeds small differences, but too gently to settle the
# policy early, and priorities dwell on the first successes. One action changes little, and a strong
# consistency loss is what makes the model see that.
muzero:
  gamma: 0.98
  n_step: 20
  unroll_steps: 2
  value_coef: 1
  value_limit: 60
  bins: 101
  consistency_coef: 20
  search: {simulations: 3, value_scale: 0.01, least_gap: 1e-4}
replay: {ratio: 8, capacity: 200_000, min_fill: 2000, prioritised: true}
rollout: {num_envs: 32}
