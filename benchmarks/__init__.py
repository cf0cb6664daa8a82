"""Timings of Ennead beside its peers. Nothing here is installed."""
