"""Fragments of real models as problems. Only the process that cuts them imports torch."""

from rl.tasks.fragments.suite import SUITE, load_source, marks_of_parts, solution_of

__all__ = ["SUITE", "load_source", "marks_of_parts", "solution_of"]
