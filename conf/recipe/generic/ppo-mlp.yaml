# @package _global_
total_timesteps: 500_000
vf_net: {}
optim: {lr: 0.003, bs: 512, update_epochs: 6, max_grad_norm: 0.5}
ppo: {ent_coef: 0.01, scale_returns: true, clip_vloss: false}
rollout: {num_envs: 16, steps: 128}
eval: {interval: 250_000}
