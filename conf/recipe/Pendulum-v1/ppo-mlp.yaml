# @package _global_
# Its episodes all start together and last 200 steps, so a shorter rollout would see only one phase.
defaults: [/recipe/generic/ppo-mlp@_global_, _self_]
total_timesteps: 144_000
net: {activation: relu}
vf_net: {activation: relu}
optim: {lr: 0.003, bs: 600, update_epochs: 8}
ppo: {gamma: 0.97, gae_lambda: 0.85, ent_coef: 0.0, target_kl: 0.03}
rollout: {num_envs: 12, steps: 200}
