"""The same as `tempo shifts`. See --help."""

import sys

from tempo_agents.cli import main

if __name__ == "__main__":
    sys.exit(main(["shifts", *sys.argv[1:]]))
