"""Searches for the fastest correct kernel for one problem, without training."""
