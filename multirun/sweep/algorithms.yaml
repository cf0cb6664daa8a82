# @package _global_
# PPO, DQN and MuZero on a small Snake board, with two minutes of training each.
hydra:
  mode: MULTIRUN
  sweeper:
    metric: eval/foods
    params:
      env: snake
      net: roguenet
      env.kwargs.grid_size: 8
      total_timesteps: 1e9
      max_train_time: 120
      eval.interval: "null"
      algo: ppo,dqn,muzero
      seed: 1,2,3
