id: cherry_pick
kwargs:
  num_cherries: 32
