# @package _global_
total_timesteps: 16_384
net: {d_model: 16, n_layer: 1, readout: actors}
optim: {lr: 0.01, bs: 256, update_epochs: 2}
ppo: {ent_coef: 0.05}
rollout: {num_envs: 512, steps: 1}
eval: {episodes: 2000}
