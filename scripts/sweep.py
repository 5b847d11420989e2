"""The same as `tempo sweep`. See --help."""

import sys

from tempo_agents.cli import main

if __name__ == "__main__":
    sys.exit(main(["sweep", *sys.argv[1:]]))
