# @package _global_
# Frequent small updates, for trying things out.
rollout:
  num_envs: 16
  steps: 32
optim:
  bs: 256
