"""kernelsmith: reinforcement learning that teaches a language model to write GPU kernels."""
