# @package _global_
# What RogueNet owes to relative positions, to depth, and to asking only for the actors.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      env: multi_snake
      total_timesteps: 500_000
      net.relpos_encoding: "null,{extent:[10,10],position_features:[x,y],per_entity_values:true}"
      net.n_layer: 1,2
      net.readout: actors,tokens
      seed: 1,2,3
