"""The same as `tempo inspect`. See --help."""

import sys

from tempo_agents.cli import main

if __name__ == "__main__":
    sys.exit(main(["inspect", *sys.argv[1:]]))
