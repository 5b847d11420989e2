"""The same as `tempo download`. See --help."""

import sys

from tempo_agents.cli import main

if __name__ == "__main__":
    sys.exit(main(["download", *sys.argv[1:]]))
