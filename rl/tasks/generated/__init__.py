"""Endless problems, composed from a seed. Only the wide levels import torch."""

from rl.tasks.generated.suite import (
    SUITE,
    WORKED_LEVELS,
    load_source,
    problem_named,
    worked_solution,
)

__all__ = ["SUITE", "WORKED_LEVELS", "load_source", "problem_named", "worked_solution"]
