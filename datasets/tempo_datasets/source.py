"""Digests of source code, so that no cache or resumed job outlives an edit to the code that made it."""

import hashlib
import sys
from functools import cache
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

DATA = ("tempo_datasets",)
FRAMES = (*DATA, "tempo_envs")
LATENTS = (*FRAMES, "tempo_agents/world_models")
EVERYTHING = (*FRAMES, "tempo_agents")
_LIBRARIES = {"tempo_envs": ("mujoco", "stable-worldmodel")}  # whose versions change what a simulator draws


def source_key(parts: tuple[str, ...] = EVERYTHING) -> str:
    """A digest of those packages or folders of ours, with the versions of the simulators that they use."""
    starts = tuple(f"{part}/" for part in parts)
    files = [(name, digest) for name, digest in _OURS.items() if name.startswith(starts)]
    libraries = [library_version(name) for part in parts for name in _LIBRARIES.get(part, ())]
    return hashlib.sha256(repr([files, libraries]).encode()).hexdigest()


def source_key_of(module_name: str) -> str:
    """A digest of someone's whole package, or of their module and those beside it. It must be imported."""
    top = sys.modules[module_name.partition(".")[0]]
    files = [file for folder in getattr(top, "__path__", []) for file in sorted(Path(folder).rglob("*.py"))]
    if not files and (file := getattr(top, "__file__", None)):
        files = sorted(Path(file).parent.glob("*.py"))
    return hashlib.sha256(repr([_digest(file) for file in files]).encode()).hexdigest()


@cache
def library_version(name: str) -> str | None:
    """The installed version of a library, or None where it is not installed."""
    return next((one.version for one in distributions(name=name)), None)


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


# Read at import: a later edit does not change the code that this process runs.
_OURS = {
    f"{package}/{file.relative_to(folder).as_posix()}": _digest(file)
    for package in EVERYTHING
    for folder in getattr(find_spec(package), "submodule_search_locations", [])
    for file in sorted(Path(folder).rglob("[!.]*.py"))
}
