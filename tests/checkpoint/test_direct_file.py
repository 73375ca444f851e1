"""Large objects, which are written straight from their buffers."""

import errno
import os
import sys
import threading
from unittest import mock

import pytest
import safetensors.torch
import torch

import dalsegno as ds
from dalsegno.checkpoint import direct_file, rank_files, serialization, store
from dalsegno.checkpoint.snapshots import SnapshotBuffers

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs O_DIRECT")
LARGE = direct_file.MIN_BYTES // 4 + 3


def save_steps(folder, state, until, each=lambda step: None):
    with ds.Run(folder, save_every=1) as run:
        run.track(state=state)
        for _ in run.steps(until=until):
            state["large"].add_(1)
            each(run.step)


def test_every_type_is_stored_as_safetensors_reads_it(tmp_path):
    dtypes = [each for each in serialization._STORABLE if not each.is_complex]
    tensors = {f'实验 "{dtype}"': torch.arange(15).view(3, 5).to(dtype) for dtype in dtypes}
    tensors |= {"empty": torch.zeros(0, 2), "scalar": torch.tensor(2.0), "large": torch.randn(LARGE)}
    snapshot, path = SnapshotBuffers(), tmp_path / "a.safetensors"
    snapshot.take({("a", key): tensor for key, tensor in tensors.items()})
    file = direct_file.DirectFile({"tree": 1}, snapshot.buffers["a"])
    file.write(path)
    assert (file.size, file.scan()) == (path.stat().st_size, (store.checksum(path), True))
    assert safetensors.torch.save(safetensors.torch.load_file(path)) == safetensors.torch.save(tensors)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_last_value_that_is_not_finite_is_named(folder, dtype):
    model = torch.nn.ParameterDict({"large": torch.zeros(LARGE), "other": torch.zeros(7, dtype=dtype)})
    state = model.requires_grad_(False)
    with pytest.raises(ds.CheckpointError, match=r"Step 2 was not saved.*state.other holds NaN"):
        save_steps(folder, state, 2, lambda step: step == 2 and state["other"][-1].fill_(torch.nan))
    assert ds.load(folder)["state"]["large"].unique().item() == 1


@pytest.mark.parametrize(("cores", "waits"), [(2, True), (4, False)])
def test_the_loop_waits_for_the_scan_only_if_it_leaves_no_core_free(folder, monkeypatch, cores, waits):
    scans, scan, gone_on = [], direct_file.DirectFile._scan, threading.Event()

    def note_scan(self):
        scans.append(gone_on.wait(0.1 if waits else 60))
        return scan(self)

    monkeypatch.setattr(direct_file.DirectFile, "_scan", note_scan)
    monkeypatch.setattr(rank_files, "_SCAN_AT_ONCE_BYTES", direct_file.MIN_BYTES)
    monkeypatch.setattr(rank_files, "cpu_count", lambda: cores)
    monkeypatch.setattr(rank_files, "torch", mock.Mock(get_num_threads=lambda: 2))
    save_steps(folder, {"large": torch.zeros(LARGE)}, 2, lambda step: step == 2 and gone_on.set())
    assert scans == [not waits, True]
    assert [ds.load(folder, step)["state"]["large"].unique().item() for step in (1, 2)] == [1, 2]


@linux_only
@pytest.mark.parametrize("refused_from", [0, 2])
def test_a_file_system_may_refuse_direct_writes_at_any_point(folder, monkeypatch, refused_from):
    calls, write = [], os.write

    def write_a_page_or_refuse(descriptor, data):
        if not isinstance(data, memoryview):
            return write(descriptor, data)
        calls.append(descriptor)
        if len(calls) > refused_from:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        return write(descriptor, data[: os.sysconf("SC_PAGE_SIZE")])

    monkeypatch.setattr(os, "write", write_a_page_or_refuse)
    state = {"large": torch.randn(LARGE)}
    save_steps(folder, state, 1)
    assert torch.equal(ds.load(folder)["state"]["large"], state["large"])


@pytest.mark.parametrize(
    ("fault", "raised"), [(OSError(errno.ENOSPC, "No space"), ds.CheckpointError), (MemoryError(), MemoryError)]
)
def test_a_write_that_fails_halfway_publishes_nothing(folder, monkeypatch, fault, raised):
    def write_a_part(self, path):
        path.write_bytes(self.header.tobytes())
        raise fault

    state = {"large": torch.zeros(LARGE)}
    save_steps(folder, state, 1)
    monkeypatch.setattr(direct_file.DirectFile, "write", write_a_part)
    with pytest.raises(raised):
        save_steps(folder, state, 2)
    assert os.listdir(folder / "checkpoints") == ["step-00000001"]


def test_the_file_is_whole_when_it_is_flushed_and_only_then_published(folder, monkeypatch):
    flushed, fsync = [], os.fsync

    def record(descriptor):
        status = os.fstat(descriptor)
        if not (folder / "checkpoints/step-00000001").exists():
            flushed.append((status.st_ino, status.st_size))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", record)
    save_steps(folder, {"large": torch.zeros(LARGE)}, 1)
    status = (folder / "checkpoints/step-00000001/state.safetensors").stat()
    assert {size for inode, size in flushed if inode == status.st_ino} == {status.st_size}
