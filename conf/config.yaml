# Later entries win: TrainConfig's defaults, the env's recipe, group options, then overrides.
defaults:
  - schema
  - _self_
  - recipe: auto
  - env: snake
  - net: null
  - net@vf_net: null
  - optim: null
  - ppo: null
  - rollout: null
  - eval: null
  - sweep: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - override hydra/sweeper: ennead
  - override hydra/launcher: joblib

net:
  kind: auto

hydra:
  searchpath:
    - pkg://experiments.sweeps
  output_subdir: null
  run:
    dir: ${run_folder:${data_dir},${env.id},${name}}
  sweep:
    dir: ${run_folder:${data_dir},sweep,${name}}
