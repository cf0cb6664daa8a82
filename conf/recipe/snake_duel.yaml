# @package _global_
# Self-play for env=multi_snake.
defaults: [/recipe/multi_snake/ppo-roguenet@_global_, _self_]
total_timesteps: 16_000_000
env: {kwargs: {num_snakes: 2, num_players: 2}}
net: {n_layer: 2}
ppo: {gamma: 0.98, ent_coef: 0.03}
self_play: {past_share: 0.15}
rollout: {num_envs: 1024, steps: 16}
eval: {episodes: 2000, interval: 2_000_000, opponent: greedy}
