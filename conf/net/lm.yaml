kind: lm
