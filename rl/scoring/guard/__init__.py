"""What follows a verified kernel in its file, so that PyTorch stands in wherever it must."""
