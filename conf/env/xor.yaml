id: xor
