"""The same as `tempo benchmark`. See --help."""

import sys

from tempo_agents.cli import main

if __name__ == "__main__":
    sys.exit(main(["benchmark", *sys.argv[1:]]))
