id: snake
