# @package _global_
total_timesteps: 16_384
net: {d_model: 16, n_layer: 0}
optim: {lr: 0.02, bs: 256, update_epochs: 1}
ppo: {gamma: 0.5, ent_coef: 0.01}
rollout: {num_envs: 256, steps: 4}
eval: {episodes: 2000}
