"""How much GPU memory a config needs, worked out without a GPU."""
