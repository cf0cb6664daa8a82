# @package _global_
total_timesteps: 400_000
net: {n_layer: 1, d_qk: 32}
optim: {kind: muon, lr: 0.003, muon_lr: 0.02, bs: 512, update_epochs: 1}
ppo: {gamma: 1.0, gae_lambda: 0.8, ent_coef: 0.1}
rollout: {num_envs: 256, steps: 8}
eval: {episodes: 2000}
