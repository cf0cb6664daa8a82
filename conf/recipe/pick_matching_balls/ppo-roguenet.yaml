# @package _global_
total_timesteps: 300_000
net: {d_qk: 32}
optim: {kind: muon, lr: 0.003, muon_lr: 0.01, bs: 512, update_epochs: 1}
ppo: {gamma: 1.0, gae_lambda: 0.95, ent_coef: 0.5}
rollout: {num_envs: 256, steps: 8}
eval: {episodes: 2000}
