"""The Scorer as a server that speaks the protocol of OpenEnv's kernrl client."""
