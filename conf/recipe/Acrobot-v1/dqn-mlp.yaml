# @package _global_
defaults: [/recipe/generic/dqn-mlp@_global_, _self_]
total_timesteps: 600_000
optim: {lr: 0.002, bs: 256}
# Long episodes decide the mean score, and a narrow Huber loss would discount them.
dqn: {n_step: 2, target_interval: 50, huber_delta: 20}
replay: {ratio: 16}
rollout: {num_envs: 32}
