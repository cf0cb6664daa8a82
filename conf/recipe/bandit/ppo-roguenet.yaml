# @package _global_
total_timesteps: 65_536
net: {d_model: 16, n_layer: 0}
optim: {lr: 0.01, bs: 256, update_epochs: 1}
ppo: {gamma: 0.5, ent_coef: 0.1}
rollout: {num_envs: 256, steps: 4}
eval: {episodes: 2000}
