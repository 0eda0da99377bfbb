"""Judges a kernel: extract, compile, verify, time and reward."""
