"""Copies a run's metrics to TensorBoard and Weights & Biases, which can never end or stall it."""

from rl.reporting.loggers.loggers import Loggers, check_loggers

__all__ = ["Loggers", "check_loggers"]
