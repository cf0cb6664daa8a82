id: multi_snake
