# @package _global_
total_timesteps: 307_200
net: {n_layer: 1, readout: actors}
optim: {kind: muon, lr: 0.005, muon_lr: 0.02, bs: 1024, update_epochs: 1}
ppo: {ent_coef: 0.5}
rollout: {num_envs: 1024, steps: 1}
eval: {episodes: 2000}
