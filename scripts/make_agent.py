"""The same as `tempo make`. See --help."""

import sys

from tempo_agents.cli import main

if __name__ == "__main__":
    sys.exit(main(["make", *sys.argv[1:]]))
