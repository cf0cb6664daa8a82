# @package _global_
# AdamW's learning rate.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      optim.lr: 3e-4,1e-3,3e-3,1e-2
      seed: 1,2,3
