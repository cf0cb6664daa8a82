id: multi_snake
kwargs:
  board_size: 10
  num_snakes: 1
  max_snake_length: 11
  max_steps: 180
