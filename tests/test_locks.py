"""The lock of a folder, between real processes."""

import os
import signal

import filelock
import pytest
from harness import posix_only, python, started

import dalsegno as ds
from dalsegno import locks

HOLD = """
import os, pathlib, sys, time
from dalsegno import Error, locks
folder = pathlib.Path(sys.argv[1])
with locks.hold(folder, str, error=Error):
"""


@posix_only
def test_a_forked_worker_that_outlives_a_kill_does_not_hold_the_lock(tmp_path):
    script = HOLD + "    if os.fork() == 0: print(os.getpid(), flush=True)\n    time.sleep(120)"
    with started("-c", script, tmp_path) as process:
        worker = int(process.stdout.readline())
        assert locks.is_held(tmp_path)
        process.kill()
        process.wait()
        assert not locks.is_held(tmp_path)
        os.kill(worker, signal.SIGKILL)  # It raises if the worker has gone.


@posix_only
def test_a_forked_child_that_leaves_the_block_does_not_free_the_lock(tmp_path):
    script = HOLD + "    if os.fork() == 0: sys.exit()\n    print(os.wait()[1], locks.is_held(folder))"
    assert python("-c", script, tmp_path).stdout == "0 True\n"


def test_it_keeps_out_and_gives_way_to_filelock_which_earlier_versions_use(tmp_path):
    with locks.hold(tmp_path, str, error=ds.Error), pytest.raises(filelock.Timeout):
        filelock.FileLock(tmp_path / ".lock").acquire(timeout=0)
    with filelock.FileLock(tmp_path / ".lock", timeout=0):
        assert locks.is_held(tmp_path)
        with pytest.raises(ds.Error, match="^taken$"), locks.hold(tmp_path, lambda: "taken", error=ds.Error):
            pass
    assert not locks.is_held(tmp_path)


@posix_only
def test_a_link_in_place_of_the_lock_file_is_not_followed(tmp_path):
    (tmp_path / ".lock").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(OSError, match=".lock"), locks.hold(tmp_path, str, error=ds.Error):
        pass
    assert not (tmp_path / "elsewhere").exists()
