import os
import signal
from concurrent.futures.process import BrokenProcessPool

import pytest

from tempo_envs.workers import spawn_pool


@pytest.fixture
def sigterm():
    before = signal.getsignal(signal.SIGTERM)
    yield lambda handler: signal.signal(signal.SIGTERM, handler)
    signal.signal(signal.SIGTERM, before)


def test_workers_outlive_a_sigterm_that_their_parent_handles(sigterm):
    sigterm(lambda *_: None)
    with spawn_pool(1) as pool:
        worker = pool.submit(os.getpid).result()
        pool.submit(signal.raise_signal, signal.SIGTERM).result()
        assert pool.submit(os.getpid).result() == worker


def test_workers_die_of_a_sigterm_that_their_parent_would_die_of(sigterm):
    sigterm(signal.SIG_DFL)
    with spawn_pool(1) as pool, pytest.raises(BrokenProcessPool):
        pool.submit(signal.raise_signal, signal.SIGTERM).result()
