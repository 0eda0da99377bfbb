"""The package that `rl optimize` writes. All files here but `writing.py` are copied into it, so
they import nothing but torch, Triton and each other."""
