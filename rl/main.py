"""`python -m rl.main --config X.toml`: train."""

import sys

from rl.__main__ import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
