# Linear in the number of entities, for frames too large for attention.
kind: roguenet
n_layer: 2
pooling: meanmax
relpos_encoding: null
