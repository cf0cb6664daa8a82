# @package _global_
# A search over PPO's most sensitive settings.
hydra:
  mode: MULTIRUN
  sweeper:
    trials: 20
    params:
      optim.lr: tag(log, interval(3e-4, 2e-2))
      ppo.ent_coef: tag(log, interval(1e-3, 1e-1))
      ppo.gamma: 0.95,0.98,0.99,0.997
      optim.update_epochs: int(interval(1, 4))
