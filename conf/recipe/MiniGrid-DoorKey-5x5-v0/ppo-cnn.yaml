# @package _global_
defaults: [/recipe/generic/ppo-cnn@_global_, _self_]
total_timesteps: 100_000
env: {wrappers: [minigrid.wrappers.ImgObsWrapper]}
# Rewards are rare at first, and with less entropy some seeds stop finding them.
ppo: {gamma: 0.98, ent_coef: 0.1}
rollout: {steps: 32}
