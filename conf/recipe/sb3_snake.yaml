# @package _global_
# Stable-Baselines3's PPO as it is commonly set up for Snake, its own defaults included.
total_timesteps: 1_000_000
env: {kwargs: {observation: rays, food_value: null}}
net: {kind: mlp, hidden: [128, 128], activation: relu}
vf_net: {kind: mlp, hidden: [128, 128], activation: relu}
optim: {lr: 0.0003, anneal_lr: false, bs: 64, update_epochs: 4, max_grad_norm: 0.5}
ppo:
  gamma: 0.99
  gae_lambda: 0.95
  clip_coef: 0.2
  clip_vloss: false
  ent_coef: 0.005
  anneal_entropy: false
  vf_coef: 1.0  # its 0.5, on a loss that it does not halve
rollout: {num_envs: 4, steps: 2048}
eval: {episodes: 20, interval: 10_000}
checkpoint: {interval: 50_000}
