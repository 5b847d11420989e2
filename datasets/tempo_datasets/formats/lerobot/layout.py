"""What a LeRobot folder's `meta/` says: its features, and the files that hold each episode."""

import json
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tempo_datasets.dataset import undamaged
from tempo_datasets.errors import InputError
from tempo_datasets.files import is_pointer
from tempo_datasets.formats.lerobot.tables import parquet_file
from tempo_datasets.names import listed

INFO = "meta/info.json"


def is_lerobot(folder: Path) -> bool:
    return any((folder / name).exists() for name in (INFO, "meta/episodes", "meta/episodes.jsonl"))


class Clip(NamedTuple):
    """Where one camera's view of an episode is said to lie, in seconds."""

    file: Path
    start: float = 0
    end: float | None = None


class Entry(NamedTuple):
    """One episode, as the folder lists it."""

    number: int
    length: int
    table: Path
    clips: dict[str, Clip]


@dataclass(frozen=True)
class Layout:
    """A folder's features and episodes."""

    folder: Path
    fps: float
    shares_files: bool  # version 3 puts many episodes in a file
    features: dict[str, dict[str, Any]]
    entries: list[Entry]
    depth_maps: list[str]

    @classmethod
    def of(cls, folder: Path) -> "Layout":
        require_files(folder, [folder / INFO])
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
            raise InputError(f"{folder / 'meta'} does not give {error}. Add it.") from error
        if len(entries) < total:
            raise InputError(
                f"{folder} is incomplete: {INFO} counts {total:,} episodes, and meta/episodes lists "
                f"{len(entries):,}. Copy meta/ again, or lower total_episodes if you took some out."
            )
        if not (entries := sorted((one for one in entries if one.length), key=lambda one: one.number)):
            raise InputError(f"{folder} holds no episodes.")
        if twice := [number for number, count in Counter(one.number for one in entries).items() if count > 1]:
            raise InputError(
                f"{folder / 'meta'} lists episode {twice[0]} twice. If recordings were joined, renumber "
                "their episodes, as LeRobot's tool for merging does."
            )
        return cls(
            folder,
            fps,
            shares_files,
            features,
            entries,
            [one for one in info["features"] if one not in features],
        )


def _is_depth(feature: dict[str, Any]) -> bool:
    about = {**(feature.get("video_info") or {}), **(feature.get("info") or {})}
    return bool(about.get("is_depth_map") or about.get("video.is_depth_map"))


def _file(folder: Path, info: dict[str, Any], template: str, **place: object) -> Path:
    pattern = info[template]
    try:
        return folder / pattern.format(**place)
    except (KeyError, IndexError, ValueError, AttributeError) as error:
        raise InputError(
            f"{folder / INFO} gives {template} as {pattern!r}. Make it name only {', '.join(place)}."
        ) from error


def _entries_v2(folder: Path, info: dict[str, Any], filmed: list[str]) -> list[Entry]:
    def entry(number: int, length: int) -> Entry:
        chunk = number // info["chunks_size"]
        file = partial(_file, folder, info, episode_chunk=chunk, chunk_index=chunk, episode_index=number)
        clips = {one: Clip(file("video_path", video_key=one)) for one in filmed}
        return Entry(number, length, file("data_path"), clips)

    require_files(folder, [listing := folder / "meta/episodes.jsonl"])
    with undamaged(listing):
        rows = [json.loads(line) for line in listing.read_bytes().splitlines() if line.strip()]
    return [entry(row["episode_index"], row["length"]) for row in rows]


def _entries_v3(folder: Path, info: dict[str, Any], filmed: list[str]) -> list[Entry]:
    def entry(row: dict[str, Any]) -> Entry:
        def file(template: str, group: str, **camera: str) -> Path:
            place = {part: int(row[f"{group}/{part}"]) for part in ("chunk_index", "file_index")}
            return _file(folder, info, template, **place, **camera)

        clips = {
            one: Clip(
                file("video_path", group, video_key=one),
                row[f"{group}/from_timestamp"],
                row.get(f"{group}/to_timestamp"),
            )
            for one in filmed
            if row.get(f"{(group := f'videos/{one}')}/from_timestamp") is not None
        }
        return Entry(int(row["episode_index"]), int(row["length"]), file("data_path", "data"), clips)

    listings = sorted(folder.glob("meta/episodes/*/[!.]*.parquet"))
    require_files(folder, listings or [folder / "meta/episodes/chunk-000/file-000.parquet"])
    rows = []
    for listing in listings:
        with parquet_file(listing) as table:
            rows += table.read([one for one in table.schema_arrow.names if "stats/" not in one]).to_pylist()
    return list(map(entry, rows))


def require_files(folder: Path, files: list[Path]) -> None:
    def named(some: list[Path]) -> str:
        return listed(one.relative_to(folder).as_posix() for one in some)

    files = list(dict.fromkeys(files))
    if missing := [one for one in files if not one.is_file()]:
        top = missing[0].relative_to(folder).parts[0]
        absent = "" if (folder / top).exists() else f" It has no folder named {top}."
        raise InputError(
            f"{folder} is incomplete: it lacks {named(missing)}.{absent} Copy or download what is missing."
        )
    if pointers := list(filter(is_pointer, files)):
        raise InputError(
            f"{folder} is incomplete: it has Git LFS pointers in place of {named(pointers)}. "
            "Run `git lfs pull` there."
        )
