# @package _global_
grpo: {num_generations: 8, total_games: 6400, train_every: 64}
optim: {lr: 1e-4, bs: 32, update_epochs: 1, max_grad_norm: 1.0}
eval: {episodes: 100, interval: null}
