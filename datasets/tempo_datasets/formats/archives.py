"""Zip and tar archives, unpacked once into the cache, since a compressed file cannot be read in part."""

import re
import shutil
import tarfile
import zipfile
from pathlib import Path
from typing import IO

import zstandard

from tempo_datasets.cache import made_once
from tempo_datasets.dataset import undamaged
from tempo_datasets.errors import InputError
from tempo_datasets.files import file_digest
from tempo_datasets.home import cache_folder

SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")


def unpacked(path: Path) -> Path:
    folder = cache_folder("datasets") / file_digest(path)[:32]
    with made_once(folder) as draft, undamaged(path):
        if draft:
            draft.mkdir()
            (_unzip if path.suffix.lower() in (".zip", ".npz") else _untar)(path, draft)
    return folder


def decompressed(packed: IO[bytes]) -> IO[bytes]:
    return zstandard.ZstdDecompressor(max_window_size=2**31).stream_reader(packed, read_across_frames=True)


def _unzip(path: Path, folder: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        _require_room(path, sum(one.file_size for one in archive.infolist()), folder)
        try:
            archive.extractall(folder)
        except RuntimeError as error:  # a password, or a compression that Python lacks
            raise InputError(
                f"{path} cannot be unpacked here ({error}). Unpack it, and give the folder."
            ) from error


def _untar(path: Path, folder: Path) -> None:
    with path.open("rb") as packed:
        stream = decompressed(packed) if path.suffix.lower() == ".zst" else packed
        with tarfile.open(fileobj=stream, mode="r|*") as archive:
            for member in archive:
                if member.isdir():
                    continue
                if not (member.isfile() and (source := archive.extractfile(member))):
                    raise InputError(f"{path} holds the link {member.name}. Unpack it, and give the folder.")
                _require_room(path, member.size, folder)
                # As zipfile does, so that no name leads out of the folder.
                file = folder.joinpath(*(one for one in re.split(r"[/\\:]", member.name) if one.strip(".")))
                file.parent.mkdir(parents=True, exist_ok=True)
                with file.open("wb") as out:
                    shutil.copyfileobj(source, out)


def _require_room(path: Path, needed: int, folder: Path) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"Unpacking {path} needs {needed / 1e9:.1f} GB more, and {cache_folder('datasets')} has "
            f"{free / 1e9:.1f} GB free. Set TEMPO_HOME to a larger disk."
        )
