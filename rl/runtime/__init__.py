"""Where the roles run: processes, placement, restarts, memory and other hosts."""
