id: pick_matching_balls
kwargs:
  max_balls: 32
  one_hot: false
  randomize: false
