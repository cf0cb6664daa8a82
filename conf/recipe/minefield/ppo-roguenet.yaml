# @package _global_
total_timesteps: 1_600_000
net:
  n_layer: 1
  n_head: 4
  readout: actors
  relpos_encoding:
    extent: [16, 6]
    position_features: [x_pos, y_pos]
    scale: 5.0
    radial: true
    distance: true
    interpolate: true
    rotation_angle_feature: direction
    per_entity_values: true
  translation:
    reference_entity: Vehicle
    position_features: [x_pos, y_pos]
    rotation_angle_feature: direction
    add_dist_feature: true
optim: {kind: muon, lr: 0.01, muon_lr: 0.02, bs: 2048, update_epochs: 1}
ppo: {gamma: 0.99, gae_lambda: 0.9, ent_coef: 0.003, scale_returns: true}
rollout: {num_envs: 1024, steps: 16}
eval: {episodes: 2000}
