"""Episodes, their file formats, their splits and the windows drawn from them."""

from tempo_datasets.dataset import Dataset
from tempo_datasets.episodes import Episode
from tempo_datasets.errors import InputError
from tempo_datasets.formats import Source, open_dataset
from tempo_datasets.hdf5 import EpisodeFile, write_episodes

__all__ = ["Dataset", "Episode", "EpisodeFile", "InputError", "Source", "open_dataset", "write_episodes"]
