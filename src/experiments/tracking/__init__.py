"""Sends a run's metrics to W&B or TensorBoard."""
