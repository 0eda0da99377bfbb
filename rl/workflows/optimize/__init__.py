"""`rl optimize`: cuts a model into fragments, finds their kernels, and puts it together again."""
