id: minesweeper
kwargs:
  width: 6
  height: 6
  nmines: 5
  nrobots: 2
  orbital_cannon: false
  cooldown_period: 5
  max_steps: 200
