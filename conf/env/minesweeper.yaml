id: minesweeper
