"""The four Monarch actors, the controller's handle on each, and where they run."""
