# @package _global_
# CuMind's settings. It counts episodes, taken here as 100 frames each; docs/muzero.md has the rest.
algo: muzero
seed: 42
total_timesteps: 200_000
net: {kind: custom, _target_: agents.nets.resnet.ResNetEncoder, kwargs: {width: 128, blocks: 2}}
optim: {lr: 0.001, weight_decay: 0.0001, anneal_lr: false, bs: 64}
muzero:
  gamma: 0.997
  n_step: 10
  unroll_steps: 5
  target_interval: 100
  latent: 128
  dynamics: {kwargs: {hidden: [128, 128]}}
  prediction: {kwargs: {hidden: [128, 128]}}
  search: {kind: puct, simulations: 25, c_puct: 1.25, dirichlet_alpha: 0.25, exploration_fraction: 0.25, final_temperature: 1.0}
replay: {capacity: 200_000, min_fill: 20_000, ratio: 0.32, prioritised: true, alpha: 0.6, beta: 0.4, anneal_beta: false, epsilon: 1.0e-6}
rollout: {num_envs: 8, steps: 25}
checkpoint: {interval: 5000}
