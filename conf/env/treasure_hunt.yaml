id: treasure_hunt
