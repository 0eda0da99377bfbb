"""Endless problems, composed from a seed. Nothing here imports torch."""

from rl.tasks.generated.suite import (
    PREFIX,
    WORKED_LEVELS,
    load_source,
    problem_named,
    worked_solution,
)

__all__ = ["PREFIX", "WORKED_LEVELS", "load_source", "problem_named", "worked_solution"]
