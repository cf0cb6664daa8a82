"""The typed config, and how Hydra composes it."""
