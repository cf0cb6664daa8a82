kind: roguenet
d_model: 16
n_layer: 1
n_head: 2
