"""The trusted process: it holds the reference and the expected outputs, and it decides."""
