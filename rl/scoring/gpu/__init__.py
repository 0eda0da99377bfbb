"""What needs a real GPU: memory shared between processes, the activity trace, the clock."""
