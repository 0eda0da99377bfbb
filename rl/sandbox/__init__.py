"""Starts, confines, watches and ends the processes in which submissions are judged."""
