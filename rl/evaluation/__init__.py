"""Measures a model, or a folder of kernels, on a set of problems."""
