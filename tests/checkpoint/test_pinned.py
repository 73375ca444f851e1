"""The buffers that a save copies into take no more memory than the state, pinned or not."""

import itertools
import mmap
import weakref

import psutil
import pytest
import torch

from dalsegno.checkpoint.snapshots import HostBuffer, SnapshotBuffers

MIB = 2**20


def mixed_state(device="cpu"):
    tensors = {
        "flags": torch.tensor([True, False, True]),
        "half": torch.randn(3, 5).bfloat16(),
        "transposed": torch.randn(7, 300).t(),
        "count": torch.tensor(7),
        "empty": torch.zeros(0, 4),
        "double": torch.randn(9, dtype=torch.float64),
    }
    state = {("model", key): tensor.to(device) for key, tensor in tensors.items()}
    return state | {("model", "step"): torch.tensor(3.0), ("scheduler", "rates"): torch.rand(2)}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_an_objects_copies_are_aligned_and_share_one_buffer_without_gaps(device):
    snapshot, state = SnapshotBuffers(), mixed_state(device)
    copies = snapshot.take(state)
    for key, live in state.items():
        torch.testing.assert_close(copies[key], live.cpu(), rtol=0, atol=0)
        assert copies[key].is_contiguous() and copies[key].data_ptr() % live.element_size() == 0
    buffer = snapshot.buffers["model"]
    spans = sorted((each.data_ptr(), each.nbytes) for each in buffer.tensors.values() if each.nbytes)
    assert all(start + size == following for (start, size), (following, _) in itertools.pairwise(spans))
    assert spans[0][0] == buffer.memory.ctypes.data and spans[0][0] % mmap.PAGESIZE == 0
    assert 0 <= buffer.memory.nbytes - sum(size for _, size in spans) < mmap.PAGESIZE


def test_a_buffer_is_reused_until_its_object_changes_and_is_then_freed():
    snapshot, state = SnapshotBuffers(), mixed_state()
    with torch.inference_mode():
        snapshot.take(state)
    model, scheduler = (weakref.ref(snapshot.buffers[name].memory.base) for name in ("model", "scheduler"))
    del state["model", "transposed"]
    snapshot.take(state)
    assert model() is None and scheduler() is snapshot.buffers["scheduler"].memory.base


@pytest.mark.gpu
def test_pinned_memory_is_the_size_of_the_state(capsys):
    # Each size lies just over a power of two, and so does their sum.
    sizes = [260 * MIB, *[9 * MIB] * 30, *[5000] * 200]
    state = {("model", str(number)): torch.rand(size // 4, device="cuda") for number, size in enumerate(sizes)}
    snapshot = SnapshotBuffers()
    snapshot.take(mixed_state("cuda"))  # CUDA's own start-up takes memory too.
    before = psutil.Process().memory_info().rss
    copies = snapshot.take(state)
    grown = psutil.Process().memory_info().rss - before
    pinned, rounded = snapshot.buffers["model"].memory.nbytes, sum(1 << (size - 1).bit_length() for size in sizes)
    with capsys.disabled():
        print(
            f"\nThe state has {sum(sizes) / MIB:.1f} MiB. Pinned: {pinned / MIB:.1f} MiB. The process grew by "
            f"{grown / MIB:.1f} MiB. Powers of two, tensor by tensor, would be {rounded / MIB:.1f} MiB."
        )
    assert all(copy.is_pinned() and torch.equal(copy, state[key].cpu()) for key, copy in copies.items())
    assert pinned < sum(sizes) + mmap.PAGESIZE
    assert grown < 1.05 * sum(sizes)
    snapshot.take({})
    assert not any(copy.is_pinned() for copy in copies.values())


@pytest.mark.gpu
def test_a_refusal_to_pin_leaves_no_error_for_the_loop():
    live = torch.ones(MIB, device="cuda")
    buffer = HostBuffer({"weight": live})
    buffer._pin(live.device)  # CUDA refuses to register the same pages twice.
    assert (live + 1).sum().item() == 2 * MIB
