"""A full disk ends a command with one line, and the same command goes on once there is room."""

import errno
import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tempo_agents import InputError
from tempo_agents.board import Board
from tempo_agents.cli import main
from tempo_agents.experiments.reproduction import disk
from tempo_datasets import EpisodeFile
from tempo_datasets.formats import published
from tempo_envs import collection

from helpers import QUICK_FLAGS, interrupt_call, python
from mock_hub import serving

pytestmark = pytest.mark.usefixtures("in_tmp")
posix = pytest.mark.skipif(sys.platform == "win32", reason="it needs a limit on the size of files")
# A limit on the size of files fails a write just as a full disk does, and needs no root.
LIMITED = """
import resource, sys
from tempo_agents.cli import main

sys.dont_write_bytecode = True
for limit in sys.argv[1].split():
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(limit), resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
    print(main(sys.argv[2:]))
"""


def run_out_of_room(command, *limits):
    """Runs the command under each limit, in one process. Returns the paths that had no room."""
    done = python(LIMITED, " ".join(map(str, limits)), *command)
    assert (done.returncode, done.stdout.split()) == (0, ["2"] * len(limits)), done.stderr
    start = f"tempo: There is no room for {os.path.realpath('.')}{os.sep}"
    end = f": {os.strerror(errno.EFBIG)}. Make room, and run the same command again to go on."
    lines = done.stderr.splitlines()
    assert len(lines) == len(limits) and all(one.startswith(start) and one.endswith(end) for one in lines), (
        lines
    )
    return [one.removeprefix(start).removesuffix(end) for one in lines]


@posix
def test_collect(in_tmp, monkeypatch):
    command = ["collect", "--task", "wall", "--episodes", "110", "--workers", "1", "--out"]
    assert main([*command, "whole.h5"]) == 0
    size = (in_tmp / "whole.h5").stat().st_size
    *shards, joined = run_out_of_room([*command, "data.h5"], 20, size // 10, size * 3 // 4)
    assert all(one.endswith("0.h5") for one in shards) and joined == "data.h5"

    recorded = interrupt_call(monkeypatch, collection, "_record_shard", 0)
    assert main([*command, "data.h5"]) == 0 and not recorded
    for ours, whole in zip(
        *(EpisodeFile(one).read(range(110)) for one in ("data.h5", "whole.h5")), strict=True
    ):
        assert np.array_equal(ours.frames, whole.frames) and np.array_equal(ours.actions, whole.actions)
    assert sorted(one.name for one in in_tmp.iterdir()) == ["data.h5", "whole.h5"]


@posix
def test_train(dataset, in_tmp, monkeypatch, capsys):
    command = ["train", "--dataset", dataset.name, "--steps", "3", "--rollout-steps", "0", "--out"]
    log, checkpoint = run_out_of_room([*command, "model"], 100, 10_000)
    assert log == "model" and checkpoint.endswith("joint.pt")

    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as full:
        full.setattr("tempo_agents.world_models.checkpoints.write_folder", no_room)
        assert main([*command, "model"]) == 2 and not (in_tmp / "model").exists()
    assert main([*command, "model"]) == 0 and "Resuming from step 3" in capsys.readouterr().err
    assert main([*command, "whole"]) == 0
    assert len({(in_tmp / one / "model.safetensors").read_bytes() for one in ("model", "whole")}) == 1


@posix
def test_fit(dataset, in_tmp, monkeypatch):
    monkeypatch.setenv("TEMPO_HOME", str(in_tmp / "home"))
    schedule = ["--offline-steps", "3", "--online-rounds", "1", "--round-episodes", "1", "--offset", "10"]
    command = ["fit", "--model", "lewm/tworoom", "--dataset", dataset.name, *schedule, *QUICK_FLAGS, "--out"]
    _, latents, checkpoint = run_out_of_room([*command, "agent"], 20, 500, 50_000)
    assert latents.startswith("home") and checkpoint.endswith("Prior.pt")
    assert main([*command, "agent"]) == 0 and main([*command, "whole"]) == 0
    assert len({(in_tmp / one / "model.safetensors").read_bytes() for one in ("agent", "whole")}) == 1


def test_a_resumed_log_replaces_later_steps_and_survives_a_torn_record(in_tmp):
    with Board(in_tmp, purge_step=0) as board:
        for step in range(4):
            board.add_scalar("loss", 1, step)
    (torn,) = in_tmp.iterdir()
    torn.write_bytes(torn.read_bytes()[:-5])
    with Board(in_tmp, purge_step=2) as board:
        board.add_scalar("loss", 2, 2)
    logged = EventAccumulator(str(in_tmp)).Reload().Scalars("loss")
    assert [(one.step, one.value) for one in logged] == [(0, 1), (1, 1), (2, 2)]


@pytest.mark.parametrize(
    ("free", "arrived", "message"),
    [
        (5100, 0, "does not fit"),
        (5200, 0, "is truncated"),
        (4100, 1000, "does not fit"),
        (4200, 1000, "is truncated"),
    ],
)
def test_a_download_needs_room_for_the_archive_and_the_unpacked_file(free, arrived, message, monkeypatch):
    """Reacher unpacks to 4.16 times its archive. This one is 1,000 bytes of rubbish."""
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=free))
    if arrived:
        (scratch := published.kept_at("lewm/reacher").with_suffix(".download")).mkdir()
        (scratch / "reacher.tar.zst").write_bytes(bytes(arrived))
    path = "/datasets/quentinll/lewm-reacher/resolve/main/reacher.tar.zst"
    with serving(path, bytes(1000), "0" * 40, monkeypatch), pytest.raises(InputError, match=message):
        published.download("lewm/reacher")


def test_a_dry_run_counts_the_archive_too():
    (note,) = disk.download_notes(["lewm/cube", "mine.h5"])
    assert note.startswith("lewm/cube needs 148 GB more while it is unpacked, and then 102 GB.")
