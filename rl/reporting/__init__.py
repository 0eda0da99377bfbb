"""What a run shows and keeps: its folder, metrics and progress."""
