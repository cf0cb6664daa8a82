# @package _global_
total_timesteps: 500_000
optim: {lr: 0.001, bs: 256, max_grad_norm: 10}
dqn: {n_step: 3, target_interval: 100, epsilon_share: 0.2, epsilon_end: 0.02}
replay: {capacity: 50_000, min_fill: 2000, ratio: 8}
rollout: {num_envs: 32, steps: 4}
