"""The recipes' averaging of gradients, on three real processes."""

import copy
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from harness import posix_only
from ranks import on_ranks
from torch import nn

from dalsegno.recipes.api import gradient_averaging
from dalsegno.recipes.api.optimizer_step import OptimizerStep

pytestmark = posix_only
RANKS = 3


class Branching(nn.Module):
    """It has layers that all ranks use, that one uses in the first batch alone, and that none uses."""

    def __init__(self):
        super().__init__()
        self.idle, self.rare = nn.Linear(6, 6), nn.Linear(6, 6)
        self.wide = nn.Parameter(torch.randn(6, dtype=torch.float64))
        self.conv = nn.Conv2d(2, 2, 3, padding=1).to(memory_format=torch.channels_last)
        self.layers = nn.Sequential(*[nn.Linear(6, 6) for _ in range(4)])

    def forward(self, step, rank, batch):
        x = torch.randn(1, 2, 3, 6, generator=torch.Generator().manual_seed(100 * step + 10 * rank + batch))
        x = self.conv(x) * self.wide.float()
        if rank == 1 and batch == 0:
            x = self.rare(x)
        return self.layers(self.layers(x)).square().mean()


def train(model, steps, *, dtype=torch.float32):
    """Two batches a step. Before step 2, a layer is frozen."""
    optimizer = torch.optim.SGD(model.parameters(), 0.1, weight_decay=0.1)
    updates = OptimizerStep(torch.device("cpu"), dtype)
    for step in steps:
        model.layers[1].requires_grad_(step < 2)
        for batch in range(2):
            updates.begin_batch(batch, 2)
            assert updates.backward_and_step({"x": model(step, dist.get_rank(), batch)}, optimizer, None, 0.5) == batch
        assert updates.end_step() == []
    return model


def _trained():
    gradient_averaging.BUCKET_BYTES = 200
    torch.manual_seed(0)
    start = Branching()
    unbroken = train(copy.deepcopy(start), range(4))
    assert unbroken.conv.weight.grad.stride() == unbroken.conv.weight.stride()
    resumed = train(train(copy.deepcopy(start), [0]), [1, 2, 3])
    tolist = mock.Mock(wraps=torch.Tensor.tolist)
    with (
        mock.patch.object(torch.Tensor, "tolist", lambda tensor: tolist(tensor)),
        mock.patch.object(torch.Tensor, "item", side_effect=AssertionError),
        mock.patch.object(torch.Tensor, "__bool__", side_effect=AssertionError),
    ):
        scaled = train(copy.deepcopy(start), range(4), dtype=torch.float16)

    early, model = [], copy.deepcopy(start)
    with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as all_reduce:
        model.conv.weight.register_hook(lambda _: early.append(all_reduce.call_count))
        train(model, [0])
    states = {"start": start, "unbroken": unbroken, "resumed": resumed, "scaled": scaled}
    return {name: each.state_dict() for name, each in states.items()} | {"reads": tolist.call_count, "early": early}


@pytest.fixture(scope="module")
def results():
    found = on_ranks(RANKS, _trained)
    assert all(isinstance(each, dict) for each in found), found
    return found


def test_ranks_train_as_one_process_would_on_all_their_batches(results):
    model = Branching()
    model.load_state_dict(results[0]["start"])
    optimizer = torch.optim.SGD(model.parameters(), 0.1, weight_decay=0.1)
    for step in range(4):
        model.layers[1].requires_grad_(step < 2)
        optimizer.zero_grad()
        torch.stack([model(step, rank, batch) for rank in range(RANKS) for batch in range(2)]).mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
    for name in ("unbroken", "scaled"):
        torch.testing.assert_close(results[0][name], model.state_dict(), rtol=0, atol=1e-6)
    assert torch.equal(results[0]["unbroken"]["idle.weight"], results[0]["start"]["idle.weight"])


def test_all_ranks_have_the_same_bits_also_after_a_new_start(results):
    for result in results:
        for name in ("unbroken", "resumed"):
            torch.testing.assert_close(result[name], results[0]["unbroken"], rtol=0, atol=0)


def test_an_update_reads_from_the_device_once(results):
    assert [result["reads"] for result in results] == [4] * RANKS


def test_buckets_leave_during_the_last_backward_pass_of_a_step(results):
    for result in results:
        first_batch, last_batch = result["early"]
        assert first_batch == 0 and last_batch >= 2
