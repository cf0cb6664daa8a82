# @package _global_
total_timesteps: 2_500_000
net:
  n_layer: 1
  n_head: 4
  readout: actors
  relpos_encoding: {extent: [10, 10], position_features: [x, y], per_entity_values: true}
optim: {kind: muon, lr: 0.01, muon_lr: 0.01, bs: 2048, update_epochs: 1}
ppo: {gamma: 0.98, gae_lambda: 0.9, ent_coef: 0.02, scale_returns: true}
rollout: {num_envs: 1024, steps: 8}
eval: {episodes: 2000, interval: 1_000_000}
