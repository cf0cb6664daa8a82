"""Tree search for many roots at once. It knows a model only as a step function."""
