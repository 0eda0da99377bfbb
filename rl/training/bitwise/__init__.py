"""The Trainer's forward pass on the engine's own kernels. See docs/bitwise.md."""
