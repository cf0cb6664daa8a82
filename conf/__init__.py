"""Hydra's config groups. Installed as `experiments.conf`."""
