# @package _global_
total_timesteps: 250_000
net:
  n_layer: 1
  readout: actors
  relpos_encoding:
    extent: [2, 2]
    position_features: [x, y]
    per_entity_values: true
    exclude_entities: [Orbital Cannon]
optim: {kind: muon, lr: 0.01, muon_lr: 0.02, bs: 1024, update_epochs: 1}
ppo: {gamma: 0.95, gae_lambda: 0.9, ent_coef: 0.1, scale_returns: true}
rollout: {num_envs: 512, steps: 8}
eval: {episodes: 2000}
