"""Flat graphs: a module as a list of operators, its spelling as PyTorch, and its fragments."""
