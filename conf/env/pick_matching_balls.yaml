id: pick_matching_balls
