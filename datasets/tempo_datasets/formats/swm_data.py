"""stable-worldmodel's Lance, folder and video formats, through its own readers."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from tempo_datasets.dataset import PIXELS
from tempo_datasets.errors import InputError
from tempo_datasets.files import folder_digest
from tempo_datasets.formats.boundaries import Columns
from tempo_datasets.formats.flat import FlatDataset
from tempo_datasets.formats.pixels import frames_column

_NO_CLIPS = {"num_steps": 10**9}  # a reader would list every clip of the data set, which we never ask for
_EXTRAS = {"video": "decord"}


def format_of(folder: Path) -> str | None:
    if folder.suffix == ".lance" or any(folder.glob("*.lance")):
        return "lance"
    if (folder / "ep_len.npz").exists():
        return "video" if any(folder.glob("*/*.mp4")) else "folder"
    return None


class SwmData(FlatDataset):
    def __init__(self, folder: Path, kind: str, key: str | None) -> None:
        self._folder, self._kind = folder, kind
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "ale-py not found")
                self._flat = self._open(key)
        except ImportError as error:
            raise InputError(f"To read {folder}, pip install {_EXTRAS.get(kind, error.name)}.") from error
        super().__init__(str(folder), kind, None)
        self.unused += tuple(one for one in self._images if one != self._camera)
        kept = [*folder.glob("*.lance"), *folder.glob("*.npz"), *(folder / one for one in self._images)]
        self.used_paths = [folder] if folder.suffix == ".lance" else kept

    def _open(self, key: str | None) -> Columns:
        from stable_worldmodel.data.format import get_format

        def reader(**keywords: Any) -> Any:
            cameras = {"video_keys": images} if self._kind == "video" else {}
            return get_format(self._kind).open_reader(self._folder, **cameras, **keywords, **_NO_CLIPS)

        images = [one.name for one in self._folder.iterdir() if one.is_dir()]
        if self._kind == "lance":
            images = sorted((whole := reader()).image_columns)
        else:
            whole = reader(
                keys_to_load=[
                    one.stem for one in self._folder.glob("[!.]*.npz") if not one.stem.startswith("ep_")
                ]
            )
        columns = {name: whole.get_col_data(name) for name in whole.column_names if name not in images}
        self._images = images
        self._camera = frames_column(str(self._folder), dict.fromkeys(images, (0, 0, 3)), key)
        if self._camera:
            columns[PIXELS] = _Frames(reader(keys_to_load=[self._camera]), self._camera)
        return {**columns, "ep_len": np.asarray(whole.lengths), "ep_offset": np.asarray(whole.offsets)}

    def _digest(self) -> str:
        return folder_digest(self._folder, self._camera)


class _Frames:
    """A reader's images as one flat column. A slice stays within an episode."""

    def __init__(self, reader: Any, camera: str) -> None:
        self._reader, self._camera = reader, camera
        first = self[0:1]
        self.shape, self.dtype = (int(np.sum(reader.lengths)), *first.shape[1:]), first.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        episode = int(np.searchsorted(self._reader.offsets, rows.start, side="right")) - 1
        start = int(self._reader.offsets[episode])
        self._reader.frameskip = rows.step or 1
        (steps,) = self._reader.load_chunk([episode], [int(rows.start) - start], [int(rows.stop) - start])
        return steps[self._camera].numpy()
