"""The same as `tempo compare`. See --help."""

import sys

from tempo_agents.cli import main

if __name__ == "__main__":
    sys.exit(main(["compare", *sys.argv[1:]]))
