"""Flags and default paths that commands share."""

from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from tempo_datasets.errors import InputError, require_whole
from tempo_datasets.files import digest
from tempo_datasets.home import cache_folder
from tempo_envs.registry import import_package, resolve
from tempo_envs.workers import default_workers

RUNS = Path("runs")
MAX_DEFAULT_THREADS = 4
_CLAIMS: dict[Path, BaseFileLock] = {}


@dataclass(frozen=True)
class Hardware:
    device: str = "auto"
    """auto (CUDA if there is one, else the CPU), cpu, cuda or mps."""
    threads: int | None = None
    """CPU threads. By default all, and for a compact model at most 4: small tensors gain no more."""

    def limit_threads(self, size: str = "compact") -> None:
        import torch

        from tempo_agents.world_models.registry import is_large

        most = torch.get_num_threads()
        usual = most if is_large(size) else min(most, MAX_DEFAULT_THREADS)
        threads = usual if self.threads is None else self.threads
        require_whole(1, threads=threads)
        torch.set_num_threads(threads)


def task_name(task: str) -> str:
    return resolve(task).task.name.lower()


def metric_named(text: str | None) -> Any:
    """A built-in distance's name as it is, or the factory that `package:factory` names."""
    if text is None or ":" not in text:
        return text
    package, _, factory = text.partition(":")
    if not hasattr(module := import_package(package), factory):
        raise InputError(f"{package} has no {factory}. Write --metric package:factory.")
    return getattr(module, factory)


def default_dataset(task: str) -> Path:
    return RUNS / f"{task_name(task)}.h5"


def seed_suffix(seed: int, usual: int = 0) -> str:
    """What a default folder's name ends in, so that seeds can train side by side."""
    return f"-seed{seed}" * (seed != usual)


def default_world_model(name: str, objective: str) -> Path:
    return RUNS / f"{objective}-{name.lower()}-model"


def next_run(name: str, suffix: str = "") -> Path:
    """The first free one of runs/name, runs/name-2 and so on, which no other process is heading for."""
    paths = (RUNS / ((name if number == 1 else f"{name}-{number}") + suffix) for number in count(1))
    return next(path for path in paths if not path.exists() and _claim(path))


def _claim(path: Path) -> bool:
    """A lock lasts as long as this process, so a killed run's name is free for its resumption."""
    file = cache_folder("claims") / digest(str(path.resolve()))
    try:
        _CLAIMS.setdefault(file, FileLock(file)).acquire(blocking=False)
    except Timeout:
        return False
    return True


def workers_for(task: str, given: int | None) -> int:
    usual = default_workers() if resolve(task).task.slow_frames else 1
    return usual if given is None else given


def list_written(out: Path) -> None:
    print(f"Wrote {out}: {', '.join(sorted(path.name for path in out.iterdir()))}")
