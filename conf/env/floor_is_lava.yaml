id: floor_is_lava
