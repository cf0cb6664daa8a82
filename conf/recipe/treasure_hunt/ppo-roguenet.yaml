# @package _global_
total_timesteps: 450_000
net:
  n_layer: 1
  readout: actors
  relpos_encoding: {extent: [2, 2], position_features: [x_pos, y_pos], per_entity_values: true}
optim: {kind: muon, lr: 0.01, muon_lr: 0.02, bs: 1024, update_epochs: 1}
ppo: {gamma: 0.95, gae_lambda: 0.8, ent_coef: 0.08}
rollout: {num_envs: 512, steps: 8}
eval: {episodes: 2000}
