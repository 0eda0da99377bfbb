"""Spells a flat graph as people write a module: with layers, settings and docstrings."""
