# Keeps the entropy bonus high to the end, for sparse rewards.
ent_coef: 0.05
anneal_entropy: false
