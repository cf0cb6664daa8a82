# @package _global_
# A variable of the environment, or of a .env file, beats the last value in its braces.
device: ${variable:DEVICE,word,auto}
data_dir: ${variable:CHECKPOINT_DIR,text,.}
games_dir: ${variable:SELFPLAY_DATA_DIR,text,null}
backend_url: ${variable:BACKEND_URL,text,null}
env:
  kwargs:
    opponent: greedy
    entry_fee: ${variable:ENTRY_FEE,number,10.0}
    prize_multiplier: ${variable:PRIZE_MULTIPLIER,number,0.9}
    initial_wallet: ${variable:INITIAL_WALLET,number,100.0}
    coaching_fee: ${variable:COACHING_FEE,number,5.0}
net:
  model: ${variable:PLAYER_MODEL,text,Qwen/Qwen2.5-0.5B-Instruct}
  cache_dir: ${variable:MODEL_CACHE_DIR,text,null}
  skip_download: ${variable:SKIP_MODEL_DOWNLOAD,flag,false}
grpo:
  method: ${variable:RL_METHOD,word,grpo}
  num_generations: ${variable:NUM_GENERATIONS,number,32}
  total_games: ${variable:TOTAL_GAMES,number,25600}
  train_every: ${variable:TRAIN_EVERY,number,128}
  train_steps: ${variable:TRAIN_STEPS,number,null}
  save_every: ${variable:SAVE_EVERY,number,10}
  temperature: 1.5
optim:
  lr: ${variable:LEARNING_RATE,number,3e-4}
  bs: ${variable:BATCH_SIZE,number,64}
  update_epochs: 1
  max_grad_norm: 1.0
eval: {episodes: 100, interval: null}
