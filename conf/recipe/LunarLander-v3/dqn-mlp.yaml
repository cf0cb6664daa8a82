# @package _global_
defaults: [/recipe/generic/dqn-mlp@_global_, _self_]
total_timesteps: 600_000
optim: {bs: 256}
dqn: {gamma: 0.995, n_step: 8, target_interval: 100, epsilon_share: 0.1}
# Returns over eight steps are biased unless the policy that played them is a recent one.
replay: {capacity: 60_000, ratio: 16}
rollout: {num_envs: 32}
