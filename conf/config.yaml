# Later entries win: TrainConfig's defaults, the env's recipe, group options, then overrides.
defaults:
  - schema
  - _self_
  - recipe: ${recipe_for:${env}}
  - env: snake
  - net: roguenet
  - net@vf_net: null
  - optim: null
  - ppo: null
  - rollout: null
  - eval: null
  - sweep: null
  - override hydra/job_logging: none

hydra:
  searchpath:
    - pkg://experiments.sweeps
  output_subdir: null
  run:
    dir: ${run_folder:${data_dir},${env.id},${name}}
  sweep:
    dir: ${run_folder:${data_dir},sweep,${name}}
  help:
    template: |
      Train an agent.

        python -m experiments.train env=snake net=roguenet    the main job
        python -m experiments.train optim.lr=1e-3 seed=2      change any key
        python -m experiments.train env=snake --cfg job       show every key as it will run
        python -m experiments.train resume=RUN                go on with a run folder
        python -m experiments.train init_from=RUN             start a new run from its weights
        python -m experiments.train config=RUN seed=2         run a saved config again
        python -m experiments.train -m seed=1,2,3             one run for each value

      Each env brings its own tuned recipe; recipe=none leaves the plain defaults.
      Options, as in group=option:

      ${config_options:}

      Hydra's own flags: --hydra-help
