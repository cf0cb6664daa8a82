# Small, guarded steps, for a task on which training is unstable.
clip_coef: 0.1
clip_vloss: true
target_kl: 0.01
