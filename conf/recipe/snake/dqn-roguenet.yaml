# @package _global_
defaults: [/recipe/generic/dqn-roguenet@_global_, _self_]
total_timesteps: 1_200_000
net:
  relpos_encoding: {extent: [8, 8], position_features: [x, y], per_entity_values: true}
optim: {kind: muon, lr: 0.003, muon_lr: 0.005, bs: 1024}
dqn: {gamma: 0.98, n_step: 4, target_interval: 20, epsilon_share: 0.1, epsilon_end: 0.002}
replay: {capacity: 200_000, min_fill: 10_000, ratio: 2}
rollout: {num_envs: 256, steps: 4}
eval: {interval: null}
