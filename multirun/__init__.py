"""Named sweeps. Installed as `experiments.sweeps`."""
