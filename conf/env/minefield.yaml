id: minefield
