"""Shuffled training batches from one file, by our stream and by stable-worldmodel's data set."""

from collections.abc import Iterator
from itertools import chain, islice, repeat

import torch
from torch.utils.data import DataLoader

from tempo_agents.experiments.benchmarks.measures import Row, seconds
from tempo_agents.world_models.recipe import FullRecipe
from tempo_datasets import EpisodeFile
from tempo_datasets.streaming import ClipStream


def time_loaders(file: EpisodeFile, repeats: int) -> Iterator[Row]:
    """An epoch's worth of clips each, with one reader, from a cold start and with no transform."""
    from stable_worldmodel.data import HDF5Dataset

    stream = ClipStream(file, FullRecipe.batch_size, file.frame_shape[0])
    batches = max(1, stream.clips // stream.batch_size)

    def theirs() -> None:
        skip, columns = stream.action_block // file.frame_stride, ["pixels", "action"]
        clips = HDF5Dataset(
            path=file.path,
            frameskip=skip,
            num_steps=stream.blocks + 1,
            keys_to_load=columns,
            keys_to_cache=["action"],
        )
        loader = DataLoader(clips, stream.batch_size, shuffle=True, generator=torch.Generator())
        for _ in islice(chain.from_iterable(repeat(loader)), batches):
            pass

    def ours() -> None:
        for _ in islice(stream.batches(), batches):
            pass

    times = seconds({"stable-worldmodel": theirs, "ours": ours}, repeats, torch.device("cpu"))
    for name, time in times.items():
        yield {
            "loader": name,
            "frame stride": file.frame_stride,
            "clips a second": batches * stream.batch_size / time,
            "speed-up": times["stable-worldmodel"] / time,
        }
