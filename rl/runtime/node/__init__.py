"""Whether a machine's driver, links, shared memory and compiler can carry a run."""
