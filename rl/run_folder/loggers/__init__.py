"""Copies a run's metrics to TensorBoard and Weights & Biases, which can never end or stall it."""
