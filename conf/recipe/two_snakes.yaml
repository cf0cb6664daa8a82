# @package _global_
# For env=multi_snake.
total_timesteps: 15_000_000
env: {kwargs: {num_snakes: 2}}
net:
  n_layer: 2
  n_head: 4
  readout: actors
  relpos_encoding: {extent: [10, 10], position_features: [x, y], per_entity_values: true}
optim: {kind: muon, lr: 0.01, muon_lr: 0.01, bs: 2048, update_epochs: 1}
ppo: {gamma: 0.995, gae_lambda: 0.9, ent_coef: 0.06, scale_returns: true}
rollout: {num_envs: 512, steps: 32}
eval: {episodes: 2000, interval: 5_000_000}
