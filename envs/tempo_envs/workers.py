"""Worker processes. They are spawned, so a script that uses any needs `if __name__ == "__main__":`."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor

MAX_DEFAULT_WORKERS = 4  # each imports the simulator, which takes up to 800 MB


def default_workers() -> int:
    return min(os.cpu_count() or 1, MAX_DEFAULT_WORKERS)


def spawn_pool(workers: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), initializer=_follow_parent)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and stop when it is killed."""

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
