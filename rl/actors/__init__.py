"""The four Monarch actors, and the controller's handle on each."""
