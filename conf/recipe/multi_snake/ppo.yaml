# @package _global_
total_timesteps: 1_500_000
net:
  n_layer: 1
  n_head: 4
  readout: actors
  relpos_encoding: {extent: [10, 10], position_features: [x, y], per_entity_values: true}
optim: {kind: muon, lr: 0.01, muon_lr: 0.01, bs: 1024, update_epochs: 1}
ppo: {gamma: 0.99, gae_lambda: 0.9, ent_coef: 0.02, scale_returns: true}
rollout: {num_envs: 512, steps: 16}
eval: {episodes: 2000}
