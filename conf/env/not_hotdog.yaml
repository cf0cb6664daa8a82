id: not_hotdog
kwargs: {}
