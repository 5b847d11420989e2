"""Opening a data set in any of the formats that people have."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tempo_datasets.dataset import Dataset, understood
from tempo_datasets.episodes import Episode
from tempo_datasets.errors import InputError
from tempo_datasets.files import PathLike
from tempo_datasets.formats import minari_data, published
from tempo_datasets.formats.action_files import NAMED
from tempo_datasets.formats.arrays import Arrays, Listed
from tempo_datasets.formats.finding import Wanted
from tempo_datasets.views import with_columns

Source = PathLike | Dataset | Sequence[Episode] | Mapping[str, Any]


def open_dataset(source: Source, columns: Sequence[str] = ()) -> Dataset:
    """A data set from a path, a published name, `minari:ID`, a dict of arrays or a list of episodes.

    Args:
        columns: What a model sees: a camera, then any further cameras and proprioceptive columns. With
            `action-NAME` among them, actions are read as offsets from the position in the column NAME.
            `action=A+B` names the action's columns in CSV files. A path may end in them, as in
            `PATH#front,wrist`.
    """
    if isinstance(source, Mapping):
        return with_columns(partial(Arrays, source), columns)
    if columns and not isinstance(source, str | os.PathLike):
        raise InputError("columns= is for a path or a dict of arrays. Leave it out.")
    if isinstance(source, Dataset):
        return source
    if not isinstance(source, str | os.PathLike):
        return Listed(source)
    text = os.fspath(source)
    if "#" in text and not Path(text).exists():
        text, _, named = text.rpartition("#")
        columns = [*named.split(","), *columns]
    axes = [axis for one in columns if one.startswith(NAMED) for axis in one.removeprefix(NAMED).split("+")]
    columns = [one for one in columns if not one.startswith(NAMED)]
    return with_columns(lambda camera: _open_named(text, Wanted(camera, columns, axes)), columns)


def _open_named(text: str, wanted: Wanted) -> Dataset:
    if text in published.ARCHIVES:
        dataset = open_dataset(published.download(text))
        dataset.record["published"] = text
        return dataset
    path = minari_data.folder_of(text) if text.startswith(minari_data.PREFIX) else Path(text).expanduser()
    if not path.exists():
        raise InputError(
            f"There is no data set at {text}. `tempo collect` records one, and the published ones are "
            f"{', '.join(published.ARCHIVES)}."
        )
    with understood(path):
        return wanted.at(path.resolve())
