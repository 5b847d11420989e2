"""Where downloads, encoded frames and fitted agents are kept."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder(name: str) -> Path:
    folder = Path(os.environ.get("TEMPO_HOME") or user_cache_path("tempo-agents")).expanduser() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder
