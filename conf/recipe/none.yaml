# @package _global_
# TrainConfig's own defaults.
{}
