# @package _global_
total_timesteps: 3_500_000
net:
  n_layer: 1
  n_head: 4
  readout: actors
  relpos_encoding: {extent: [6, 6], position_features: [x, y], per_entity_values: true}
optim: {kind: muon, lr: 0.01, muon_lr: 0.02, bs: 2048, update_epochs: 1}
ppo: {gamma: 0.995, gae_lambda: 0.9, vf_coef: 2.0, ent_coef: 0.01, target_kl: 0.1}
rollout: {num_envs: 512, steps: 16}
eval: {interval: 2_000_000}
