"""Sampling: vLLM on a GPU and transformers on a CPU, behind one protocol."""
