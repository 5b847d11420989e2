"""Frames that are stored one at a time, as images or in videos, seen as a flat column."""

from collections.abc import Callable
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps

from tempo_datasets.errors import InputError

Cell = Callable[[int, int], np.ndarray]  # an episode, and a row of it


def decoded(file: Path | IO[bytes]) -> np.ndarray:
    """An image as upright `(H, W, 3)` uint8, whatever its mode."""
    with Image.open(file) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I;16"):  # Pillow would clip it at 255
            return np.repeat(np.asarray(image)[..., None] >> 8, 3, axis=-1).astype(np.uint8)
        if image.mode in ("I", "F"):
            raise InputError(f"{file} has 32-bit pixels, whose white cannot be told. Save it with 8 or 16.")
        return np.asarray(image.convert("RGB"))


class Cells:
    """A column whose rows are fetched one by one, and only when they are asked for."""

    def __init__(self, name: str, lengths: np.ndarray, like: np.ndarray, cell: Cell) -> None:
        self._name, self._firsts, self._cell = name, lengths.cumsum() - lengths, cell
        self.shape, self.dtype = (int(lengths.sum()), *like.shape), like.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        wanted = range(*rows.indices(self.shape[0]))
        found = np.empty((len(wanted), *self.shape[1:]), self.dtype)
        for place, episode in enumerate((self._firsts.searchsorted(wanted, "right") - 1).tolist()):
            row = wanted[place] - int(self._firsts[episode])
            if (one := self._cell(episode, row)).shape != self.shape[1:]:
                raise InputError(
                    f"Row {row} of episode {episode} of {self._name} has the shape {one.shape}, and the "
                    f"first has {self.shape[1:]}. Give all of them one size."
                )
            found[place] = one
        return found
