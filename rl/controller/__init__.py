"""The RL loop and what it is made of. Start reading at `loop.py`."""
