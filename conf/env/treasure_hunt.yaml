id: treasure_hunt
kwargs:
  max_steps: 200
