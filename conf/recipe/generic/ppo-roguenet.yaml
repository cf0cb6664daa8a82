# @package _global_
net: {n_layer: 2, n_head: 4, readout: actors}
optim: {kind: muon, lr: 0.005, muon_lr: 0.01, bs: 1024, update_epochs: 2}
ppo: {gamma: 0.99, gae_lambda: 0.95, ent_coef: 0.02, scale_returns: true}
rollout: {num_envs: 128, steps: 32}
