# @package _global_
total_timesteps: 1_000_000
net:
  readout: actors
  relpos_encoding: {extent: [10, 10], position_features: [x, y], per_entity_values: true}
optim: {kind: muon, lr: 0.003, muon_lr: 0.01, bs: 1024, update_epochs: 1}
ppo: {gamma: 0.99, gae_lambda: 0.9, ent_coef: 0.02}
rollout: {num_envs: 512, steps: 16}
eval: {episodes: 2000}
