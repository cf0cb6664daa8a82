# @package _global_
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      ++seed: 1,2,3
