# @package _global_
# Enough at once to keep a GPU busy.
rollout:
  num_envs: 2048
  steps: 64
optim:
  bs: 16384
