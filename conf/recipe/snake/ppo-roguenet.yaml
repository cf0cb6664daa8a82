# @package _global_
# One layer in which only the head asks, so a frame costs time linear in the snake's length.
total_timesteps: 4_500_000
net:
  n_layer: 1
  n_head: 4
  readout: actors
  relpos_encoding: {extent: [8, 8], position_features: [x, y], per_entity_values: true}
optim: {kind: muon, lr: 0.01, muon_lr: 0.01, bs: 2048, update_epochs: 1}
ppo: {gamma: 0.997, gae_lambda: 0.95, vf_coef: 2.0, ent_coef: 0.015, target_kl: 0.1}
rollout: {num_envs: 512, steps: 32}
eval: {interval: 2_500_000}
