# @package _global_
total_timesteps: 300_000
net: {n_layer: 1, n_head: 2, readout: actors}
optim: {kind: muon, lr: 0.005, muon_lr: 0.01, bs: 1024, update_epochs: 2}
ppo: {gamma: 0.99, gae_lambda: 0.9, ent_coef: 0.01}
rollout: {num_envs: 128, steps: 32}
eval: {episodes: 400, interval: null}
