"""The same as `tempo collect`. See --help."""

import sys

from tempo_agents.cli import main

if __name__ == "__main__":
    sys.exit(main(["collect", *sys.argv[1:]]))
