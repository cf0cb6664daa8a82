id: not_hotdog
