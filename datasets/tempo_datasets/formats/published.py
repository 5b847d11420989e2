"""The four data sets that LeWM's authors published (Maes et al.): downloading and unpacking them."""

import logging
import shutil
import tarfile
from pathlib import Path
from typing import IO

import h5py
from tqdm import tqdm

from tempo_datasets.cache import made_once
from tempo_datasets.dataset import undamaged
from tempo_datasets.errors import InputError
from tempo_datasets.files import file_digest
from tempo_datasets.formats.archives import decompressed
from tempo_datasets.home import cache_folder
from tempo_datasets.hub import answering

logger = logging.getLogger(__name__)
ARCHIVES = {
    "lewm/pusht": ("quentinll/lewm-pusht", "pusht_expert_train.h5.zst"),
    "lewm/tworoom": ("quentinll/lewm-tworooms", "tworoom.tar.zst"),
    "lewm/reacher": ("quentinll/lewm-reacher", "reacher.tar.zst"),
    "lewm/cube": ("quentinll/lewm-cube", "cube_single_expert.tar.zst"),
}
# As their users report them.
PACKED_GB = {"lewm/pusht": 13.1, "lewm/tworoom": 3.4, "lewm/reacher": 23.8, "lewm/cube": 46.2}
UNPACKED_GB = {"lewm/pusht": 46.3, "lewm/tworoom": 12.8, "lewm/reacher": 98.9, "lewm/cube": 101.9}


def kept_at(name: str) -> Path:
    return cache_folder("datasets") / f"{name.replace('/', '-')}.h5"


def download(name: str) -> Path:
    """The unpacked file, from the cache if it is there. The archive is not kept."""
    import huggingface_hub as hub

    (repo, file), target = ARCHIVES[name], kept_at(name)
    scratch = target.with_suffix(".download")
    with made_once(target) as draft:
        if draft is None:
            return target
        if not (scratch / file).exists():
            url = hub.hf_hub_url(repo, file, repo_type="dataset")
            with answering(
                url, f"the data set {name}", "fetch that file elsewhere and give its path"
            ) as size:
                sizes = _require_room(name, size / 1e9 or PACKED_GB[name], scratch)
                logger.warning("Downloading %s. %s.", name, sizes)
                hub.hf_hub_download(repo, file, repo_type="dataset", local_dir=scratch)
        _require_room(name, (scratch / file).stat().st_size / 1e9, scratch)
        _unpack(scratch / file, draft)
    shutil.rmtree(scratch)
    return target


def _require_room(name: str, packed_gb: float, scratch: Path) -> str:
    """For the archive and the unpacked file together, less what has arrived. Returns the sizes in words."""
    unpacked_gb = packed_gb * UNPACKED_GB[name] / PACKED_GB[name]
    arrived_gb = sum(one.stat().st_size for one in scratch.rglob("*") if one.is_file()) / 1e9
    needed_gb, free_gb = packed_gb + unpacked_gb - arrived_gb, shutil.disk_usage(scratch.parent).free / 1e9
    sizes = (
        f"It is {packed_gb:.1f} GB and unpacks to {unpacked_gb:.1f} GB, so it needs {needed_gb:.1f} GB more, "
        f"and {scratch.parent} has {free_gb:.1f} GB free"
    )
    if needed_gb > free_gb:
        raise InputError(f"{name} does not fit. {sizes}. Make room, or set TEMPO_HOME to a larger disk.")
    return sizes


def unpack_kept(archive: Path) -> Path:
    """For an `.h5.zst` that was fetched by hand."""
    target = cache_folder("datasets") / f"{file_digest(archive)[:32]}.h5"
    with made_once(target) as draft:
        if draft:
            logger.warning("Unpacking %s, of %.1f GB, to %s.", archive, archive.stat().st_size / 1e9, target)
            _unpack(archive, draft)
    return target


def _unpack(archive: Path, draft: Path) -> None:
    with (
        draft.open("wb") as out,
        archive.open("rb") as packed,
        tqdm.wrapattr(packed, "read", archive.stat().st_size, desc="unpack", disable=None) as counted,
    ):
        stream = decompressed(counted)
        with undamaged(archive):
            source = _hdf5_in(stream) if ".tar" in archive.suffixes else stream
        while True:
            with undamaged(archive):  # and not the write, which fails when the disk is full
                block = source.read(2**24)
            if not out.write(block):
                break
        out.flush()
        with undamaged(archive):  # zstandard ends a cut stream without a word
            h5py.File(draft, "r").close()


def _hdf5_in(stream: IO[bytes]) -> IO[bytes]:
    tar = tarfile.open(fileobj=stream, mode="r|")  # noqa: SIM115 - it holds nothing but the caller's stream
    for member in tar:
        if member.isfile() and Path(member.name).match("[!.]*.h5") and (file := tar.extractfile(member)):
            return file
    raise ValueError("it holds no .h5 file")
