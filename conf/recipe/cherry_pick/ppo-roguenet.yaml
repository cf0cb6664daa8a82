# @package _global_
total_timesteps: 150_000
net: {n_layer: 0}
optim: {lr: 0.01, bs: 512, update_epochs: 1}
ppo: {gamma: 0.5, gae_lambda: 0.5, ent_coef: 0.02}
rollout: {num_envs: 256, steps: 8}
eval: {episodes: 2000}
