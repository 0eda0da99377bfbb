"""Compares the logprobs of Generator, Trainer and ReferenceModel, and explains a mismatch."""
