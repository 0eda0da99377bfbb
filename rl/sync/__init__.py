"""Moves the Trainer's weights into the Generator as a transaction. See docs/weight-sync.md."""
