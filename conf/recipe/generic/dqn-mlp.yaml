# @package _global_
total_timesteps: 200_000
net: {hidden: [128, 128], activation: relu}
optim: {lr: 0.001, bs: 128, max_grad_norm: 10}
dqn: {n_step: 3, target_interval: 200, epsilon_share: 0.2, epsilon_end: 0.02}
replay: {capacity: 100_000, ratio: 32}
rollout: {num_envs: 8, steps: 4}
eval: {interval: 100_000}
