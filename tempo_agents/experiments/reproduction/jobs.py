"""Running cells through submitit, on this machine or on Slurm. The store alone says which are finished."""

import logging
import os
import shutil
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import submitit
import torch
from filelock import FileLock
from tqdm import tqdm

from tempo_agents.experiments.reproduction.cells import Cell
from tempo_datasets.errors import InputError, require_whole
from tempo_datasets.files import atomic
from tempo_envs.registry import resolve
from tempo_envs.workers import default_workers

logger = logging.getLogger(__name__)
POLL_SECONDS, SLURM_JOBS, MOST_REQUEUES, YEAR_MINUTES = 0.2, 100, 30, 525_600
Runner = Callable[[list[str]], None]


@dataclass(frozen=True)
class Cluster:
    where: Literal["local", "slurm", "inline"] = "local"
    """inline runs the cells one by one in this process, which is the way on Windows."""
    jobs: int | None = None
    """Cells at a time. By default one a GPU, or one a core and at most 4, and 100 on Slurm."""
    partition: str | None = None
    """Slurm's partition."""
    account: str | None = None
    """Slurm's account."""
    time: int = 240
    """Slurm's minutes for a job. One that runs out, or is pre-empted, is requeued and goes on."""
    gpus: int | None = None
    """Slurm's GPUs for a job, 0 or 1. By default 1 at full size."""
    cpus: int = 4
    """Slurm's cores for a job."""
    memory: int = 16
    """Slurm's GB for a job."""

    def __post_init__(self) -> None:
        require_whole(
            1, jobs=1 if self.jobs is None else self.jobs, time=self.time, cpus=self.cpus, memory=self.memory
        )
        if self.gpus not in (None, 0, 1):
            raise InputError(f"A cell uses one GPU at most, so --gpus is 0 or 1. Got {self.gpus}.")
        slurm = ("partition", "account", "time", "gpus", "cpus", "memory")
        if self.where != "slurm" and (
            given := [one for one in slurm if getattr(self, one) != getattr(Cluster, one)]
        ):
            raise InputError(f"--{given[0]} is for Slurm. Add --where slurm.")


@dataclass(frozen=True)
class Job(submitit.helpers.Checkpointable):
    """Requeued as it is: each command goes on from its own checkpoint."""

    run: Runner
    argv: list[str]
    out: Path
    notes: Path
    gpu: str | None = None

    def __call__(self) -> None:
        if self.gpu is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = self.gpu
        with FileLock(self.notes / "lock"):  # a killed sweep's job may still be at this cell
            try:
                if not self.out.exists():
                    self.run(self.argv)
            except Exception as error:
                known = isinstance(error, InputError | OSError)
                if not known:
                    traceback.print_exc()
                _write(self.notes / "error", str(error) if known else repr(error))


class Sweep:
    def __init__(self, store: Path, cluster: Cluster, run: Runner, full_size: bool) -> None:
        self._store, self._cluster, self._run, self._full_size = store.resolve(), cluster, run, full_size
        if cluster.where == "slurm" and not (shutil.which("sbatch") and shutil.which("srun")):
            raise InputError(
                "There is no sbatch here. Run on a login node of the cluster, or leave out --where."
            )
        if cluster.where == "local" and os.name == "nt":
            raise InputError("submitit does not run on Windows. Add --where inline.")
        count = torch.cuda.device_count() if cluster.where == "local" else 0
        self._gpus = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")[
            :count
        ]
        usual = {"local": len(self._gpus) or default_workers(), "slurm": SLURM_JOBS, "inline": 1}[
            cluster.where
        ]
        self._slots = cluster.jobs or usual
        self._cores = (
            cluster.cpus if cluster.where == "slurm" else max(1, (os.cpu_count() or 1) // self._slots)
        )

    def run(self, cells: Sequence[Cell]) -> dict[str, str]:
        """`cells` come after those that they need. Returns why each that failed did."""
        waiting, failed = list(cells), dict[str, str]()
        running: dict[int, tuple[Cell, Any]] = {}
        with tqdm(desc="cells", total=len(cells), unit="cell", disable=None) as bar:
            try:
                while waiting or running:
                    for slot, (cell, job) in list(running.items()):
                        if job is None or (job.done() and job.state != "SUSPENDED"):
                            del running[slot]
                            failed |= self._failure(cell)
                            bar.update()
                    for cell in list(waiting):
                        if lacking := [one.name for one in cell.needs if one.name in failed]:
                            failed[cell.name] = f"It needs {lacking[0]}, which failed."
                            bar.update()
                        elif len(running) < self._slots and all(
                            one.path(self._store).exists() for one in cell.needs
                        ):
                            slot = min(set(range(self._slots)) - set(running))
                            running[slot] = cell, self._start(cell, slot)
                        else:
                            continue
                        waiting.remove(cell)
                    time.sleep(POLL_SECONDS * any(job for _, job in running.values()))
            finally:
                self._leave([job for _, job in running.values()])
        return failed

    def _notes(self, cell: Cell) -> Path:
        return self._store / "logs" / cell.name

    def _start(self, cell: Cell, slot: int) -> Any:
        cluster, notes = self._cluster, self._notes(cell)
        notes.mkdir(parents=True, exist_ok=True)
        (notes / "error").unlink(missing_ok=True)
        gpu = self._gpus[slot % len(self._gpus)] if self._gpus else None
        job = Job(
            self._run, cell.argv(self._store) + self._hardware(cell), cell.path(self._store), notes, gpu
        )
        if cluster.where == "inline":
            return job()
        if cluster.where == "local":
            local = submitit.LocalExecutor(notes)
            local.update_parameters(timeout_min=YEAR_MINUTES)
            return local.submit(job)
        if (notes / "job").exists():  # a stopped sweep has left it with Slurm
            earlier: Any = submitit.SlurmJob(notes, (notes / "job").read_text(encoding="utf-8"))
            waits = not earlier.done(force_check=True) or earlier.state == "SUSPENDED"
            if waits and earlier.state != "UNKNOWN":
                return earlier
        slurm = submitit.AutoExecutor(notes, "slurm", slurm_max_num_timeout=MOST_REQUEUES)
        slurm.update_parameters(
            name=cell.name,
            timeout_min=cluster.time,
            cpus_per_task=cluster.cpus,
            mem_gb=cluster.memory,
            gpus_per_node=(int(self._full_size) if cluster.gpus is None else cluster.gpus) or None,
            slurm_partition=cluster.partition,
            slurm_account=cluster.account,
            slurm_additional_parameters={"requeue": True},
        )
        try:
            with submitit.helpers.clean_env():  # or a job would inherit the variables of one that submits it
                submitted = slurm.submit(job)
        except submitit.core.utils.FailedJobError as error:
            raise InputError(
                f"Slurm refused the job: {str(error).strip()} Check --partition, --account and --time."
            ) from error
        _write(notes / "job", submitted.job_id)
        return submitted

    def _hardware(self, cell: Cell) -> list[str]:
        """These do not change a cell's key."""
        simulates = cell.command not in ("train", "fit") and resolve(cell.flags["task"]).task.slow_frames
        workers = ["--workers", str(min(self._cores, default_workers()))]
        if cell.command == "collect":
            return workers
        # A compact planner gains little from threads, and is many times slower if one of them has to wait.
        threads = self._cores if self._full_size or cell.command == "train" else 1
        return ["--threads", str(threads), *workers * simulates]

    def _failure(self, cell: Cell) -> dict[str, str]:
        notes = self._notes(cell)
        (notes / "job").unlink(missing_ok=True)
        if cell.path(self._store).exists():
            return {}
        error = notes / "error"
        reason = (
            error.read_text(encoding="utf-8")
            if error.exists()
            else f"It ended with no result. See the logs in {notes}."
        )
        logger.warning("%s failed: %s", cell.name, reason)
        return {cell.name: reason}

    def _leave(self, jobs: Sequence[Any]) -> None:
        if self._cluster.where == "slurm" and jobs:
            logger.warning(
                "Slurm goes on with %s. `scancel` stops them.", " ".join(job.job_id for job in jobs)
            )
        for job in jobs if self._cluster.where == "local" else ():
            job.cancel()


def _write(path: Path, text: str) -> None:
    with atomic(path, overwrite=True) as draft:
        draft.write_text(text, encoding="utf-8")
