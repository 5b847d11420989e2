"""What a LeRobot folder's `meta/` says: its features, and the files that hold each episode."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tempo_datasets.dataset import undamaged
from tempo_datasets.errors import InputError
from tempo_datasets.formats.lerobot.tables import parquet_file

INFO = "meta/info.json"
MOST_NAMED = 8
_POINTER, _POINTER_BYTES = b"version https://git-lfs", 1024


def is_lerobot(folder: Path) -> bool:
    return any((folder / name).exists() for name in (INFO, "meta/episodes", "meta/episodes.jsonl"))


class Clip(NamedTuple):
    """Where one camera's view of an episode starts."""

    file: Path
    seconds: float


class Entry(NamedTuple):
    """One episode, as the folder lists it."""

    number: int
    length: int
    table: Path
    clips: dict[str, Clip]


@dataclass(frozen=True)
class Layout:
    """A folder's features and episodes. Making one checks that all of their files are there."""

    folder: Path
    fps: float
    shares_files: bool  # version 3 puts many episodes in a file
    features: dict[str, dict[str, Any]]
    entries: list[Entry]

    @classmethod
    def of(cls, folder: Path) -> "Layout":
        _require_files(folder, [folder / INFO])
        with undamaged(folder / INFO):
            info = json.loads((folder / INFO).read_bytes())
        if not (version := str(info.get("codebase_version"))).startswith(("v2.", "v3.")):
            raise InputError(
                f"{folder / INFO} gives LeRobot's version as {version}, and we read v2 and v3. "
                "Convert the folder with LeRobot's scripts."
            )
        shares_files = version.startswith("v3.")
        try:
            features = {name: one for name, one in info["features"].items() if not _is_depth(one)}
            filmed = [name for name, one in features.items() if one["dtype"] == "video"]
            entries = (_entries_v3 if shares_files else _entries_v2)(folder, info, filmed)
            fps, total = info["fps"], info["total_episodes"]
        except KeyError as error:
            raise InputError(f"{folder / 'meta'} does not give {error}. Copy that folder again.") from error
        if len(entries) < total:
            raise InputError(
                f"{folder} is incomplete: {INFO} counts {total:,} episodes, and meta/episodes lists "
                f"{len(entries):,}. Copy meta/ again, or lower total_episodes if you took some out."
            )
        if not (entries := sorted((one for one in entries if one.length), key=lambda one: one.number)):
            raise InputError(f"{folder} holds no episodes.")
        videos = [clip.file for one in entries for clip in one.clips.values()]
        _require_files(folder, [*(one.table for one in entries), *videos])
        return cls(folder, fps, shares_files, features, entries)


def _is_depth(feature: dict[str, Any]) -> bool:
    about = {**(feature.get("video_info") or {}), **(feature.get("info") or {})}
    return bool(about.get("is_depth_map") or about.get("video.is_depth_map"))


def _entries_v2(folder: Path, info: dict[str, Any], filmed: list[str]) -> list[Entry]:
    def entry(number: int, length: int) -> Entry:
        place = {"episode_chunk": number // info["chunks_size"], "episode_index": number}
        clips = {one: Clip(folder / info["video_path"].format(video_key=one, **place), 0) for one in filmed}
        return Entry(number, length, folder / info["data_path"].format(**place), clips)

    _require_files(folder, [listing := folder / "meta/episodes.jsonl"])
    with undamaged(listing):
        rows = [json.loads(line) for line in listing.read_bytes().splitlines() if line.strip()]
    return [entry(row["episode_index"], row["length"]) for row in rows]


def _entries_v3(folder: Path, info: dict[str, Any], filmed: list[str]) -> list[Entry]:
    def entry(row: dict[str, Any]) -> Entry:
        def file(template: str, group: str, **camera: str) -> Path:
            place = {part: int(row[f"{group}/{part}"]) for part in ("chunk_index", "file_index")}
            return folder / info[template].format(**place, **camera)

        clips = {
            one: Clip(file("video_path", f"videos/{one}", video_key=one), row[f"videos/{one}/from_timestamp"])
            for one in filmed
        }
        return Entry(int(row["episode_index"]), int(row["length"]), file("data_path", "data"), clips)

    listings = sorted(folder.glob("meta/episodes/*/[!.]*.parquet"))
    _require_files(folder, listings or [folder / "meta/episodes/chunk-000/file-000.parquet"])
    rows = []
    for listing in listings:
        with parquet_file(listing) as table:
            rows += table.read([one for one in table.schema_arrow.names if "stats/" not in one]).to_pylist()
    return list(map(entry, rows))


def _require_files(folder: Path, files: list[Path]) -> None:
    def listed(some: list[Path]) -> str:
        names = ", ".join(one.relative_to(folder).as_posix() for one in some[:MOST_NAMED])
        return names + f" and {len(some) - MOST_NAMED:,} more" * (len(some) > MOST_NAMED)

    files = list(dict.fromkeys(files))
    if missing := [one for one in files if not one.is_file()]:
        top = missing[0].relative_to(folder).parts[0]
        absent = "" if (folder / top).exists() else f" It has no folder named {top}."
        raise InputError(
            f"{folder} is incomplete: it lacks {listed(missing)}.{absent} Copy or download what is missing."
        )
    small = [one for one in files if one.stat().st_size < _POINTER_BYTES]
    if pointers := [one for one in small if one.read_bytes().startswith(_POINTER)]:
        raise InputError(
            f"{folder} is incomplete: it has Git LFS pointers in place of {listed(pointers)}. "
            "Run `git lfs pull` there."
        )
