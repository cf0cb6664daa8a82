# @package _global_
defaults: [/recipe/generic/muzero-roguenet@_global_, _self_]
total_timesteps: 400_000
net:
  relpos_encoding: {extent: [8, 8], position_features: [x, y], per_entity_values: true}
optim: {kind: muon, lr: 0.003, muon_lr: 0.005, bs: 256}
muzero:
  gamma: 0.95
  value_limit: 20
  value_coef: 1
  reanalyse: 0
  search: {simulations: 32, value_scale: 0.03, least_gap: 1e-8}
replay: {ratio: 3}
rollout: {num_envs: 128}
eval: {interval: null}
