# @package _global_
defaults: [/recipe/generic/dqn-mlp@_global_, _self_]
total_timesteps: 100_000
# A cart drifts off the track slowly and seldom, so look far ahead and let large errors count.
dqn: {gamma: 0.995, n_step: 20, huber_delta: 20}
replay: {ratio: 16}
