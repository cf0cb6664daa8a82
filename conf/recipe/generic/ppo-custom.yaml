# @package _global_
optim: {lr: 0.001, bs: 512, update_epochs: 4, max_grad_norm: 0.5}
ppo: {gamma: 0.99, gae_lambda: 0.95, ent_coef: 0.01, scale_returns: true, clip_vloss: false}
rollout: {num_envs: 32, steps: 64}
