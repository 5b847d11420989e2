"""The same as `tempo demo`. See --help."""

import sys

from tempo_agents.cli import main

if __name__ == "__main__":
    sys.exit(main(["demo", *sys.argv[1:]]))
