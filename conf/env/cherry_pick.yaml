id: cherry_pick
