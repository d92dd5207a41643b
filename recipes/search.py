"""Search for a tree and retrain it: `accelerate launch recipes/search.py [--data ...]`. See `--help`."""

import sys

from timm_sebow.cli import main

if __name__ == "__main__":
    main(["search", *sys.argv[1:]])
