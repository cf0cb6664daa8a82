id: pick_matching_balls
kwargs:
  max_balls: 32
  one_hot: true
  randomize: true
