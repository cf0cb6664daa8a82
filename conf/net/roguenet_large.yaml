kind: roguenet
d_model: 128
n_layer: 2
n_head: 4
