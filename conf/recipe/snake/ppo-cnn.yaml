# @package _global_
total_timesteps: 2_000_000
env: {kwargs: {observation: planes}}
net: {hidden: [128], activation: relu}
optim: {lr: 0.002, bs: 1024, update_epochs: 1}
ppo: {gamma: 0.97, gae_lambda: 0.9, ent_coef: 0.01, scale_returns: true}
rollout: {num_envs: 256, steps: 16}
eval: {interval: null}
