"""The same as `tempo fit`. See --help."""

import sys

from tempo_agents.cli import main

if __name__ == "__main__":
    sys.exit(main(["fit", *sys.argv[1:]]))
