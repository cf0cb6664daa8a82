# @package _global_
defaults: [/recipe/generic/ppo-cnn@_global_, _self_]
total_timesteps: 60_000
env: {wrappers: [minigrid.wrappers.ImgObsWrapper]}
optim: {lr: 0.002}
ppo: {gamma: 0.95}
rollout: {steps: 32}
