"""The same as `tempo distil`. See --help."""

import sys

from tempo_agents.cli import main

if __name__ == "__main__":
    sys.exit(main(["distil", *sys.argv[1:]]))
