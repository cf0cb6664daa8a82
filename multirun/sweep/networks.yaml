# @package _global_
# Snake through entities, rays and planes, with two minutes of training each.
hydra:
  mode: MULTIRUN
  sweeper:
    metric: eval/foods
    params:
      env: snake
      total_timesteps: 1e9
      max_train_time: 120
      eval.interval: "null"
      net: roguenet,mlp,cnn
      seed: 1,2,3
