# For rewards that come long after their cause, or that are far from 1 in size.
gamma: 0.999
gae_lambda: 0.98
scale_returns: true
