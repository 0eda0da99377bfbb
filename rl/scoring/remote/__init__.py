"""The Scorer over the network: its client, and what both sides agree on."""
