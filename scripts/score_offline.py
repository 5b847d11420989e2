"""The same as `tempo score`. See --help."""

import sys

from tempo_agents.cli import main

if __name__ == "__main__":
    sys.exit(main(["score", *sys.argv[1:]]))
