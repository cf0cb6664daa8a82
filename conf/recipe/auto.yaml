# @package _global_
# Stands for ENV/ppo-NET where that exists, and otherwise for generic/ppo-NET.
recipe: auto
