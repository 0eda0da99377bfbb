"""Kernels whose speed lies in their schedule, as Triton source. Nothing here imports torch."""
