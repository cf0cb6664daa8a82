id: minefield
kwargs:
  max_mines: 10
  max_steps: 200
  translate: false
  width: 200.0
