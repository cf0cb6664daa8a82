# @package _global_
defaults: [/recipe/generic/muzero-mlp@_global_, _self_]
total_timesteps: 50_000
# Long returns, fine bins and soft policy targets keep it from settling on a slow drift to the edge.
muzero:
  gamma: 0.995
  n_step: 40
  unroll_steps: 2
  value_coef: 1
  value_limit: 210
  bins: 101
  consistency_coef: 20
  search: {simulations: 4, value_scale: 0.03, least_gap: 1e-8}
replay: {ratio: 24}
