# @package _global_
total_timesteps: 200_000
net: {hidden: [128], activation: relu}
optim: {lr: 0.002, bs: 128, max_grad_norm: 5}
muzero: {n_step: 10, reanalyse: 1}
replay: {capacity: 100_000, ratio: 16}
rollout: {num_envs: 16, steps: 4}
eval: {interval: 100_000}
