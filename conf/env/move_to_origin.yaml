id: move_to_origin
