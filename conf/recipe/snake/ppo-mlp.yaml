# @package _global_
total_timesteps: 3_000_000
env: {kwargs: {observation: rays}}
net: {hidden: [64, 64], activation: relu}
optim: {lr: 0.005, bs: 2048, update_epochs: 2}
ppo: {gamma: 0.99, gae_lambda: 0.9, ent_coef: 0.01, scale_returns: true}
rollout: {num_envs: 1024, steps: 16}
eval: {interval: null}
