"""Running cells through submitit, on this machine or on Slurm. The store alone says which are finished."""

import logging
import math
import os
import shutil
import subprocess
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import submitit
from filelock import FileLock
from tqdm import tqdm

from tempo_agents.experiments.reproduction.cells import Cell, Input
from tempo_datasets.errors import InputError, require_whole
from tempo_datasets.files import atomic, in_words
from tempo_envs.registry import resolve
from tempo_envs.workers import default_workers

logger = logging.getLogger(__name__)
POLL_SECONDS, SLURM_JOBS, MOST_REQUEUES, YEAR_MINUTES = 0.2, 100, 30, 525_600
QUEUE_SECONDS = 10  # between two questions to Slurm
NFS_SECONDS = 90  # by default it remembers for up to 60 that a name was missing
_FINDS_SLURM = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS")
# Slurm puts SBATCH_ variables above a job's script, so they must give way to flags and to a cell's needs.
_SET_BY = {
    "partition": ("PARTITION",),
    "account": ("ACCOUNT",),
    "time": ("TIMELIMIT",),
    "gpus": ("GPUS", "GPUS_PER_NODE", "GPUS_PER_TASK", "GRES"),
    "cpus": ("CPUS_PER_GPU", "CPUS_PER_TASK"),
    "memory": ("MEM_PER_NODE", "MEM_PER_CPU", "MEM_PER_GPU"),
}
_OURS = ("ARRAY_INX", "ERROR", "EXPORT", "JOB_NAME", "NO_REQUEUE", "OPEN_MODE", "OUTPUT", "SIGNAL", "WAIT")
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
    inputs: tuple[Path, ...] = ()  # other cells' outputs
    given: tuple[Input, ...] = ()

    def __call__(self) -> None:
        if self.gpu is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = self.gpu
        until = time.monotonic() + NFS_SECONDS
        while not all(map(_shows, self.inputs)) and time.monotonic() < until:
            time.sleep(POLL_SECONDS)
        with FileLock(self.notes / "lock"):  # a killed sweep's job may still be at this cell
            try:
                if not _shows(self.out):
                    self._run_on_what_was_given()
            except Exception as error:
                known = isinstance(error, InputError | OSError)
                if not known:
                    traceback.print_exc()
                _write(self.notes / "error", in_words(error) if known else repr(error))

    def _run_on_what_was_given(self) -> None:
        """The cell's key names the contents at the start, so an output of other contents must not stay."""
        for one in self.given:
            one.require_unchanged()
        self.run(self.argv)
        try:
            for one in self.given:
                one.require_unchanged()
        except BaseException:
            shutil.rmtree(self.out, ignore_errors=True)
            raise


class Queue:
    """The user's jobs that Slurm has not finished with, in whatever state.

    submitit asks the accounting database, which a small cluster lacks, and takes a suspended job for done.
    """

    def __init__(self) -> None:
        self._ids: set[str] | None = None
        self._asked = -math.inf

    def add(self, job_id: str) -> None:
        if self._ids is not None:
            self._ids.add(job_id)

    def holds(self, job_id: str) -> bool:
        """While Slurm does not answer, it is taken to."""
        if time.monotonic() - self._asked >= QUEUE_SECONDS:
            command = ["squeue", "--all", "--noheader", "--format=%i", f"--user={os.getuid()}"]
            # SQUEUE_STATES and the like would hide jobs.
            plain = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
            answer = subprocess.run(command, env=plain, capture_output=True, text=True, check=False)
            if answer.returncode:
                logger.warning("Waiting for Slurm, which does not answer: %s", answer.stderr.strip())
            self._ids = None if answer.returncode else set(answer.stdout.split())
            self._asked = time.monotonic()
        return self._ids is None or job_id in self._ids


class Sweep:
    def __init__(self, store: Path, cluster: Cluster, run: Runner, full_size: bool) -> None:
        self._store, self._cluster, self._run, self._full_size = store.resolve(), cluster, run, full_size
        if cluster.where == "slurm" and not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
            raise InputError(
                "There is no sbatch here. Run on a login node of the cluster, or leave out --where."
            )
        if cluster.where == "local" and os.name == "nt":
            raise InputError("submitit does not run on Windows. Add --where inline.")
        import torch  # here, so that flags are parsed without it

        count = torch.cuda.device_count() if cluster.where == "local" else 0
        self._gpus = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")[
            :count
        ]
        usual = {"local": len(self._gpus) or default_workers(), "slurm": SLURM_JOBS, "inline": 1}[
            cluster.where
        ]
        self._queue = Queue()
        self._ended: dict[str, float] = {}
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
                        if self._is_over(cell, job):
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

    def _is_over(self, cell: Cell, job: Any) -> bool:
        if self._cluster.where != "slurm":
            return job is None or job.done()
        if not job.paths.result_pickle.exists() and self._queue.holds(job.job_id):
            return False
        waited = time.monotonic() - self._ended.setdefault(job.job_id, time.monotonic())
        return _shows(cell.path(self._store)) or _shows(self._notes(cell) / "error") or waited >= NFS_SECONDS

    def _start(self, cell: Cell, slot: int) -> Any:
        cluster, notes = self._cluster, self._notes(cell)
        notes.mkdir(parents=True, exist_ok=True)
        (notes / "error").unlink(missing_ok=True)
        gpu = self._gpus[slot % len(self._gpus)] if self._gpus else None
        argv = cell.argv(self._store) + self._hardware(cell)
        inputs = tuple(one.path(self._store) for one in cell.needs)
        job = Job(self._run, argv, cell.path(self._store), notes, gpu, inputs, tuple(cell.inputs))
        if cluster.where == "inline":
            return job()
        if cluster.where == "local":
            local = submitit.LocalExecutor(notes)
            local.update_parameters(timeout_min=YEAR_MINUTES)
            return local.submit(job)
        if (notes / "job").exists():  # a stopped sweep has left it with Slurm
            earlier: Any = submitit.SlurmJob(notes, (notes / "job").read_text(encoding="utf-8"))
            if not earlier.paths.result_pickle.exists() and self._queue.holds(earlier.job_id):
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
        site = _site_settings(cluster)
        try:
            with submitit.helpers.clean_env():  # or a job would inherit the variables of one that submits it
                os.environ.update(site)
                submitted = slurm.submit(job)
        except submitit.core.utils.FailedJobError as error:
            raise InputError(
                f"Slurm refused the job: {str(error).strip()} Check --partition, --account and --time."
            ) from error
        self._queue.add(submitted.job_id)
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


def _site_settings(cluster: Cluster) -> dict[str, str]:
    """The variables that find Slurm, and the site's defaults for a job."""
    given = [flag for flag in _SET_BY if getattr(cluster, flag) != getattr(Cluster, flag)]
    replaced = {f"SBATCH_{name}" for names in (_OURS, *(_SET_BY[flag] for flag in given)) for name in names}
    return {
        name: value
        for name, value in os.environ.items()
        if name in _FINDS_SLURM or (name.startswith("SBATCH_") and name not in replaced)
    }


def _shows(path: Path) -> bool:
    """Whether it exists. Opening its folder first makes NFS check what it remembers."""
    with suppress(OSError):
        os.scandir(path.parent).close()
    return path.exists()


def _write(path: Path, text: str) -> None:
    with atomic(path, overwrite=True) as draft:
        draft.write_text(text, encoding="utf-8")
