id: snake
kwargs:
  grid_size: 20
  walls: false
  observation: entities  # or rays
  food_value: 0.3  # what learners see for a meal, against -1 for death; null for the game's reward
