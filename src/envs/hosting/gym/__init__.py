"""Gymnasium's envs and spaces."""
