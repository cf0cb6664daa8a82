id: xor
kwargs: {}
