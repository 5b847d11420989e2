"""Writing so that a kill leaves whole files only, and finished work is never replaced unasked."""

import errno
import glob
import hashlib
import json
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tempo_datasets.errors import InputError, require_version
from tempo_datasets.home import cache_folder
from tempo_datasets.source import EVERYTHING, source_key

logger = logging.getLogger(__name__)
PathLike = str | os.PathLike[str]
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)  # a full disk, a quota, a limit on a file's size
_SLOW_TO_HASH = 2**30  # a larger file is read once, until its size or one of its times changes


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def is_whole(path: Path) -> bool:
    """Whether a cache or resume file can be used. One that a power cut left empty is made again."""
    return path.is_file() and path.stat().st_size > 0


def is_pointer(path: Path) -> bool:
    """Whether Git LFS left a pointer in place of the file."""
    return path.stat().st_size < 1024 and path.read_bytes().startswith(b"version https://git-lfs")


def file_digest(path: Path) -> str:
    if (status := path.stat()).st_size <= _SLOW_TO_HASH:
        return _contents_digest(path)
    kept = cache_folder("hashes") / digest(
        [str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    )
    if not is_whole(kept):
        logger.warning("Reading all %.1f GB of %s once, for its hash.", status.st_size / 1e9, path)
        write_json(kept, _contents_digest(path))
    return json.loads(kept.read_bytes())


def _contents_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_in(folder: Path) -> list[Path]:
    """At any depth, in order, without the hidden ones that copying and downloading leave."""
    found, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):  # as the formats' readers do
        seen.add(Path(parent).resolve())
        folders[:] = sorted(
            one for one in folders if one[0] != "." and Path(parent, one).resolve() not in seen
        )
        found += [Path(parent, name) for name in names if name[0] != "."]
    return sorted(filter(Path.is_file, found), key=Path.as_posix)


def folder_digest(folder: Path, *beside: object) -> str:
    return digest(
        [[[one.relative_to(folder).as_posix(), file_digest(one)] for one in files_in(folder)], *beside]
    )


def write_json(path: Path, value: object) -> None:
    with atomic(path, overwrite=True) as draft:
        draft.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


def read_record(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Read a JSON file whose `format` is `kind`, refusing versions past `version`."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give the folder of a {kind}.")
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is truncated or not JSON ({error}). Copy or make it again.") from error
    if not isinstance(record, dict) or record.get("format") != kind:
        raise InputError(f'{path} is not a {kind}: it lacks "format": "{kind}".')
    require_version(path, record.get("format_version"), version)
    return record


@dataclass(frozen=True)
class FolderKind:
    """How a folder that we wrote is known, and so may be replaced."""

    record: str  # a JSON file in it
    format: str  # which that file names
    beside: tuple[str, ...]  # patterns for the paths of its other files

    def strangers_in(self, folder: Path) -> list[str]:
        try:
            read_record(folder / self.record, self.format, sys.maxsize)
            ours = (self.record, *self.beside, "*.DS_Store")
        except InputError:
            ours = (".DS_Store",)
        files = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())
        return sorted(name for name in files if not any(fnmatchcase(name, pattern) for pattern in ours))


def require_free(path: Path, overwrite: bool, folder: FolderKind | None = None) -> None:
    """Refuse to replace `path` unasked. Even when asked, only like replaces like, and only our folders."""
    if not path.exists() or (folder and path.is_dir() and not any(path.iterdir())):
        return
    if not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass --overwrite (overwrite=True).")
    if path.is_dir() != (folder is not None):
        raise InputError(f"{path} is a {'file' if folder else 'folder'}, so it stays. Choose another name.")
    if folder and (strangers := folder.strangers_in(path)):
        raise InputError(f"{path} also holds {strangers[0]}, so it stays. Choose another name.")


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """A failed write names no file, or a draft, and the user must know which disk is full."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM and (error.filename is None or ".writing-" in str(error.filename)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def copy_folder(source: Path, target: Path) -> None:
    """As `shutil.copytree`, which would turn a full disk into a list of messages."""
    for file in files_in(source):
        (copy := target / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(file.read_bytes())


def in_words(error: Exception) -> str:
    """An error's message, with the fix if it is a lack of room."""
    if not isinstance(error, OSError) or error.errno not in NO_ROOM:
        return str(error)
    where = f" for {error.filename}" if error.filename else ""
    return f"There is no room{where}: {error.strerror}. Make room, and run the same command again to go on."


@contextmanager
def atomic(
    path: Path,
    *,
    overwrite: bool,
    folder: FolderKind | None = None,
    work: Path | None = None,
    sync: bool = True,
) -> Iterator[Path]:
    """Yield a free name. The file or folder made under it becomes `path` when the block succeeds.

    The draft lies in `work`, if given, so that what a kill leaves goes when the job is resumed.
    With `sync`, its contents reach the disk before its name does.
    """
    path = path.resolve()
    require_free(path, overwrite, folder)
    path.parent.mkdir(parents=True, exist_ok=True)
    with _naming(path), tempfile.TemporaryDirectory(prefix=".writing-", dir=work or path.parent) as scratch:
        draft, replaced = (
            Path(scratch, f"draft{path.suffix}"),
            Path(scratch, "replaced"),
        )  # short, for Windows
        yield draft
        for file in filter(Path.is_file, [draft, *draft.rglob("*")] if sync else []):
            with file.open("ab") as written:
                os.fsync(written.fileno())
        require_free(path, overwrite, folder)
        try:
            if draft.is_dir() and path.exists():  # no rename replaces a folder, so move it aside first
                path.rename(replaced)
            draft.replace(path)
        finally:
            if replaced.exists() and not path.exists():
                replaced.rename(path)


@contextmanager
def resumable(out: Path, settings: Mapping[str, Any], source: tuple[str, ...] = EVERYTHING) -> Iterator[Path]:
    """Yield a folder beside `out` for unfinished work. It outlives a failure, and goes on success.

    Its name holds a digest of `settings` and of the `source` that does the work, so that only the same job,
    run by the same code, picks the work up again.
    """
    out = out.resolve()
    work = out.with_name(f"{out.name}.partial-{digest([settings, source_key(source)])[:10]}")
    if not work.exists() and (stale := next(out.parent.glob(f"{glob.escape(out.name)}.partial-*"), None)):
        logger.warning("Starting afresh: %s was left by other settings, inputs or source code.", stale)
    work.mkdir(parents=True, exist_ok=True)
    lock = FileLock(work / "lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"Another process is already making {out}. Wait for it, or stop it.") from None
    finished = False
    try:
        with _naming(out):
            yield work
        finished = True
    finally:
        lock.release()
        if finished or all(path.name == "lock" for path in work.iterdir()):
            shutil.rmtree(work)


@contextmanager
def work_for(out: PathLike | None, overwrite: bool, kind: FolderKind, job: Any) -> Iterator[Path]:
    """A `resumable` folder for `out`, which must be free, or a temporary one if there is no `out`."""
    if out is not None:
        require_free(Path(out), overwrite, kind)
    with tempfile.TemporaryDirectory() if out is None else resumable(Path(out), job) as work:
        yield Path(work)
