"""One table of models on a benchmark: pose its problems, sample replies, judge them."""
