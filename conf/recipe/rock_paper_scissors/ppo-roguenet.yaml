# @package _global_
total_timesteps: 131_072
net: {d_model: 16, n_layer: 1, readout: actors}
optim: {lr: 0.005, bs: 512, update_epochs: 1}
ppo: {ent_coef: 1.0}
rollout: {num_envs: 1024, steps: 1}
eval: {episodes: 2000}
