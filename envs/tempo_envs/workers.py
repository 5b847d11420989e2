"""Worker processes. They are spawned, so a script that uses any needs `if __name__ == "__main__":`."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor

GRACE_SECONDS = 60  # longer than Slurm waits by default between SIGTERM and SIGKILL
MAX_DEFAULT_WORKERS = 4  # each imports the simulator, which takes up to 800 MB


def default_workers() -> int:
    return min(os.cpu_count() or 1, MAX_DEFAULT_WORKERS)


def spawn_pool(workers: int) -> ProcessPoolExecutor:
    handles_sigterm = signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(workers, context, initializer=_follow_parent, initargs=(handles_sigterm,))


def _follow_parent(handles_sigterm: bool) -> None:
    """Leave Ctrl-C to the parent, and stop when it is killed."""

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    def exit_later(*_: object) -> None:
        timer = threading.Timer(GRACE_SECONDS, os._exit, [1])
        timer.daemon = True
        timer.start()

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if handles_sigterm:  # Slurm signals every process of a pre-empted job, and the parent must requeue it
        signal.signal(signal.SIGTERM, exit_later)
    threading.Thread(target=exit_with_parent, daemon=True).start()
