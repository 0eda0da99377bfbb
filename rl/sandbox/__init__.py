"""Starts, confines, watches and ends the processes that run other people's code."""
