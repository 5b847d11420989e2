"""Episodes, their file format, their splits and the windows drawn from them."""

from tempo_datasets.episodes import Episode
from tempo_datasets.errors import InputError
from tempo_datasets.hdf5 import EpisodeFile, write_episodes

__all__ = ["Episode", "EpisodeFile", "InputError", "write_episodes"]
