"""The confined process that runs one submission and observes what it does."""
