# @package _global_
# Self-play for env=multi_snake.
defaults: [/recipe/multi_snake/ppo-roguenet@_global_, _self_]
total_timesteps: 6_000_000
env: {kwargs: {num_snakes: 2, num_players: 2}}
ppo: {gamma: 0.99}
rollout: {num_envs: 1024, steps: 16}
eval: {episodes: 1000, interval: 2_000_000, opponent: greedy}
