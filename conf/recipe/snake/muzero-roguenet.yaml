# @package _global_
defaults: [/recipe/generic/muzero-roguenet@_global_, _self_]
net:
  relpos_encoding: {extent: [8, 8], position_features: [x, y], per_entity_values: true}
muzero: {gamma: 0.97, value_limit: 20}
