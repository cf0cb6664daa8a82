# @package _global_
total_timesteps: 800_000
net: {n_layer: 1, readout: actors}
optim: {kind: muon, lr: 0.005, muon_lr: 0.02, bs: 1024, update_epochs: 1}
ppo: {gamma: 0.99, gae_lambda: 0.95, ent_coef: 0.02}
rollout: {num_envs: 256, steps: 32}
eval: {episodes: 2000}
