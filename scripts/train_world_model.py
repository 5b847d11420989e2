"""The same as `tempo train`. See --help."""

import sys

from tempo_agents.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
