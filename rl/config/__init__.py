"""Typed, documented settings. Importing this loads no heavy package."""
