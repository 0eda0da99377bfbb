"""What a run keeps and shows: its stored formats, metrics and progress."""
