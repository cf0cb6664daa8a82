version: 1
name: run
seed: 1
algo: ppo
total_timesteps: 32
max_train_time: null
data_dir: .
resume: null
init_from: null
capture_samples: 4
capture_logits: true
capture_samples_subsample: 1
profile: false
profile_memory: false
log_level: warning
quiet: true
cuda: true
device: cpu
threads: 1
precision: fp32
fused_kernels: true
cuda_graphs: false
torch_deterministic: true
cuda_empty_cache: false
env:
  kind: built_in
  id: multi_snake
  kwargs:
    board_size: 4
    num_snakes: 1
    max_snake_length: 3
    max_steps: 180
    num_players: 1
  wrappers: []
  vectorized: false
  validate: true
  timeout: null
net:
  kind: roguenet
  d_qk: 16
  action_std: 1.0
  d_model: 4
  n_layer: 1
  n_head: 2
  pooling: null
  readout: actors
  embd_pdrop: 0.0
  resid_pdrop: 0.0
  attn_pdrop: 0.0
  relpos_encoding:
    extent:
    - 1
    - 1
    position_features:
    - x
    - y
    scale: 1.0
    radial: false
    distance: false
    interpolate: false
    rotation_vec_features: null
    rotation_angle_feature: null
    per_entity_values: true
    key_relpos_projection: false
    value_relpos_projection: false
    per_entity_projections: false
    value_gate: relu
    exclude_entities: []
  translation: null
  upstream_quirks: false
  hidden:
  - 64
  - 64
  activation: tanh
  max_entities: 32
  convolutions: null
  _target_: null
  kwargs: {}
vf_net: null
optim:
  kind: muon
  lr: 0.01
  muon_lr: 0.01
  weight_decay: 0.0
  anneal_lr: true
  lr_warmup_steps: null
  bs: 16
  micro_bs: null
  update_epochs: 1
  max_grad_norm: 2.0
ppo:
  gamma: 0.98
  gae: true
  gae_lambda: 0.9
  scale_returns: true
  norm_adv: true
  clip_coef: 0.2
  clip_vloss: true
  vf_coef: 0.5
  ent_coef: 0.02
  anneal_entropy: true
  target_kl: null
self_play:
  past_share: 0.3
  pool: 16
  interval: 10
clone: null
learner: null
rollout:
  num_envs: 4
  steps: 4
  groups: 1
  processes: 1
eval:
  episodes: 2
  steps: auto
  interval: 1000000
  run_on_first_step: false
  greedy: true
  num_envs: null
  processes: null
  env: null
  final_video: false
  capture_videos: false
  render: false
  opponent: null
  opponent_only: false
  capture_samples: null
  capture_logits: false
  capture_samples_subsample: 1
checkpoint:
  interval: 500000
  keep: 1
