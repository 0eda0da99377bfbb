"""One offline HTML page about one run, or several side by side."""
