"""Frames that are stored one at a time, as images or in videos, seen as a flat column."""

import io
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO

import cv2
import numpy as np
from PIL import Image, ImageOps

from tempo_datasets.errors import InputError

SAMPLED = 64  # images that decide how many bits a camera uses
Cell = Callable[[int, int], np.ndarray]  # an episode, and a row of it


def decoded(file: Path | IO[bytes]) -> np.ndarray:
    """An image as upright `(H, W, 3)` uint8, whatever its mode."""
    with Image.open(file) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I;16") or (image.mode, image.format) == (
            "I",
            "PPM",
        ):  # Pillow would clip it
            return np.repeat(np.asarray(image)[..., None] >> 8, 3, axis=-1).astype(np.uint8)
        if image.mode in ("I", "F"):
            raise InputError(
                f"{file if isinstance(file, Path) else 'An image'} has 32-bit pixels, whose white cannot be "
                "told. Save it with 8 or 16."
            )
        return np.asarray(image.convert("RGB"))


def as_png(frame: np.ndarray) -> bytes:
    """A file that `decoded` gives back exactly."""
    Image.fromarray(frame).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def bits_in(images: Iterable[bytes]) -> int | None:
    """How many of their 16 bits those images use, or None if they have 8. The top value marks no depth."""
    top = 0
    for stored in images:
        if (image := _deep(stored)) is None or image.dtype != np.uint16:
            return None
        top = max(top, int(image[image < 2**16 - 1].max(initial=0)))
    return max(8, top.bit_length()) if top else 16


def decoded_at(stored: bytes, bits: int | None) -> np.ndarray:
    """As `decoded`, with white at the top of so many of 16 bits."""
    if bits is None or (image := _deep(stored)) is None or image.dtype != np.uint16:
        return decoded(io.BytesIO(stored))
    return (image[..., ::-1] >> (bits - 8)).clip(0, 255).astype(np.uint8)


def note_on_bits(camera: str, bits: int) -> str:
    return f"{camera} uses {bits} of its 16 bits, so {2**bits - 1} is read as white. Scale live frames alike."


def _deep(stored: bytes) -> np.ndarray | None:
    """Pillow cuts colour images to 8 bits."""
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR
    return cv2.imdecode(np.frombuffer(stored, np.uint8), flags) if stored else None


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
