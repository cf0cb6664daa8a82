# @package _global_
total_timesteps: 98_304
net:
  n_layer: 1
  readout: actors
  relpos_encoding: {extent: [1, 1], position_features: [x, y], per_entity_values: true}
optim: {lr: 0.01, bs: 512, update_epochs: 1}
ppo: {ent_coef: 0.3}
rollout: {num_envs: 1024, steps: 1}
eval: {episodes: 2000}
