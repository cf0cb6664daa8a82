id: count
