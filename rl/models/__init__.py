"""Each model family's settings, weight names, shard layouts and ties."""
