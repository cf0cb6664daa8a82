"""MuZero (Schrittwieser et al. 2020): planning with a learned model."""
