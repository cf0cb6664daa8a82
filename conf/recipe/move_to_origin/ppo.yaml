# @package _global_
total_timesteps: 800_000
net: {n_layer: 1, readout: actors}
optim: {kind: muon, lr: 0.005, muon_lr: 0.02, bs: 1024, update_epochs: 1}
ppo: {gamma: 1.0, gae_lambda: 0.8, ent_coef: 0.02, scale_returns: true}
rollout: {num_envs: 1024, steps: 8}
eval: {episodes: 2000}
