# @package _global_
eval: null
