# Linear in the number of entities, for frames too large for attention.
kind: roguenet
pooling: meanmax
relpos_encoding: null
