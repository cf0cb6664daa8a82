# @package _global_
total_timesteps: 6_000_000
net:
  n_layer: 1
  n_head: 4
  readout: actors
  relpos_encoding: {extent: [10, 10], position_features: [x, y], per_entity_values: true}
optim: {kind: muon, lr: 0.003, muon_lr: 0.01, bs: 2048, update_epochs: 1}
ppo: {gamma: 0.995, gae_lambda: 0.95, ent_coef: 0.01, target_kl: 0.1}
rollout: {num_envs: 512, steps: 64}
eval: {interval: 3_000_000}
