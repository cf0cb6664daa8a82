# @package _global_
total_timesteps: 200_000
optim: {lr: 0.002, bs: 128, max_grad_norm: 5}
muzero: {n_step: 5, bootstrap: search, reanalyse: 1}
replay: {capacity: 50_000, min_fill: 2000, ratio: 8}
rollout: {num_envs: 32, steps: 4}
eval: {interval: 100_000}
