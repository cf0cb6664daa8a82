# @package _global_
total_timesteps: 131_072
net: {n_layer: 2, readout: actors}
optim: {kind: muon, lr: 0.01, muon_lr: 0.02, bs: 1024, update_epochs: 1}
ppo: {ent_coef: 1.0}
rollout: {num_envs: 1024, steps: 1}
eval: {episodes: 2000}
