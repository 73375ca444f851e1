import dataclasses
import math
import random
from collections import OrderedDict, defaultdict, namedtuple

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn, tensor
from torch.nn.utils import parametrizations, rnn

import dalsegno as ds
from dalsegno import ops

ROWS = torch.arange(12.0).view(2, 1, 6)


def test_masks():
    assert ops.length_mask(tensor([1, 3, 0])).tolist() == [[1, 0, 0], [1, 1, 1], [0, 0, 0]]
    assert ops.length_mask(tensor([1, 3]), 2).tolist() == [[1, 0], [1, 1]]
    assert ops.length_mask(tensor([300.0]).bfloat16(), 400).sum() == 300
    assert ops.length_mask(tensor([], dtype=torch.int64)).shape == (0, 0)
    assert ops.length_mask(tensor([2], device="meta"), 3).device.type == "meta"
    assert ops.padding_mask(tensor([1, 3]), 2).tolist() == [[0, 1, 1], [0, 0, 0]]
    assert ops.padding_mask(tensor([1, 3]), 4).tolist() == [[0, 1, 1, 1], [0, 0, 0, 1]]
    assert ops.causal_mask(3).tolist() == [[1, 0, 0], [1, 1, 0], [1, 1, 1]]
    assert {mask.dtype for mask in (ops.causal_mask(1), ops.length_mask(tensor([1])))} == {torch.bool}


@pytest.mark.parametrize("dtype", [torch.bool, torch.float16, torch.float32])
@pytest.mark.parametrize(
    ("durations", "path"),
    [
        ([2, 0, 1], [[1, 0, 0], [1, 0, 0], [0, 0, 1], [0, 0, 0]]),
        ([2, 2], [[1, 0], [1, 0], [0, 1]]),
        ([1.5, 1.5], [[1, 0], [1, 0], [0, 1]]),
    ],
)
def test_alignment_path(durations, path, dtype):
    result = ops.alignment_path(tensor([[durations]]), torch.ones(1, 1, len(path), len(durations), dtype=dtype))
    assert (result.tolist(), result.dtype) == ([[path]], dtype)


def test_durations_are_summed_exactly_and_never_negative():
    path = ops.alignment_path(torch.full((1, 1, 200), 3.0).bfloat16(), torch.ones(1, 1, 600, 200).bfloat16())
    assert path.float().sum(-2).unique().tolist() == [3]
    with pytest.raises(ds.DataError, match="negative"):
        ops.alignment_path(tensor([[[2, -1, 2]]]), torch.ones(1, 1, 4, 3))
    with pytest.raises(ds.DataError, match=r"\[1, 3\] and \[1, 3, 4\]"):
        ops.alignment_path(torch.ones(1, 3), torch.ones(1, 3, 4))


@given(st.lists(st.integers(0, 6), min_size=1, max_size=9), st.integers(1, 40))
def test_a_path_repeats_each_token_for_its_duration(durations, frames):
    path = ops.alignment_path(tensor(durations), torch.ones(frames, len(durations)))
    tokens = torch.arange(len(durations)).repeat_interleave(tensor(durations))[:frames]
    assert path.nonzero().tolist() == [list(pair) for pair in enumerate(tokens.tolist())]


def test_segments_always_have_their_size():
    assert ops.slice_segments(ROWS, tensor([1, 3]), 3).tolist() == [[[1, 2, 3]], [[9, 10, 11]]]
    assert ops.slice_segments(ROWS, tensor([4, 5]), 3).tolist() == [[[4, 5, 0]], [[11, 0, 0]]]
    assert ops.slice_segments(ROWS, tensor([0, -1]), 8, value=-1)[1].tolist() == [[-1, 6, 7, 8, 9, 10, 11, -1]]
    assert ops.slice_segments(ROWS[..., :0], tensor([0, 0]), 2).tolist() == [[[0, 0]]] * 2
    rows = ROWS.clone().requires_grad_()
    for shape in ((3, 9), (3, 2, 4, 9), (1, 1, 9)):  # Without gradients, segments that lie inside are copied whole.
        x, starts = torch.rand(2, *shape)[1], tensor([5, 0, 2])[: shape[0]]
        for lengths in (None, starts + 4, starts + 3):
            gathered = ops.slice_segments(x.clone().requires_grad_(), starts, 4, lengths=lengths)
            assert torch.equal(ops.slice_segments(x, starts, 4, lengths=lengths), gathered)
    ops.slice_segments(rows, tensor([4, 0]), 3).sum().backward()
    assert rows.grad.tolist() == [[[0, 0, 0, 0, 1, 1]], [[1, 1, 1, 0, 0, 0]]]
    with pytest.raises(ds.DataError, match="one number for each row"):
        ops.slice_segments(ROWS, tensor([1]), 3)


def test_random_segments_are_uniform_and_short_rows_are_padded():
    torch.manual_seed(0)
    segments, starts = ops.random_segments(ROWS[:1].expand(3000, 1, 6), 4)
    assert starts.dtype == torch.int64 and torch.equal(segments[:, 0, 0].long(), starts)
    assert starts.bincount().tolist() == pytest.approx([1000] * 3, abs=90)
    for _ in range(50):
        segments, starts = ops.random_segments(ROWS + 1, 4, lengths=tensor([1, 3]))
        assert (segments.tolist(), starts.tolist()) == ([[[1, 0, 0, 0]], [[7, 8, 9, 0]]], [0, 0])
    assert ops.random_segments(ROWS[..., :3], 8)[0][1].tolist() == [[6, 7, 8, 0, 0, 0, 0, 0]]
    drawn = [ops.random_segments(torch.zeros(9, 99), 2, generator=torch.Generator().manual_seed(1))[1] for _ in "ab"]
    assert torch.equal(*drawn)


def test_padding():
    pitches = [tensor([1.0, 2]), tensor([3.0]), np.float32([4, 5, 6])]
    assert [part.tolist() for part in ops.pad(pitches)] == [[[1, 2, 0], [3, 0, 0], [4, 5, 6]], [2, 1, 3]]
    assert [each.values.tolist() for each in ops.pad_batches(pitches, 2)] == [[[1, 2], [3, 0]], [[4, 5, 6]]]
    mels, lengths = ops.pad([tensor([[1.0, 2], [3, 4]]), tensor([[5.0], [6]])])
    assert (mels[1].tolist(), lengths.tolist()) == ([[5, 0], [6, 0]], [2, 1])
    assert ops.pad([tensor([1, 2, 3]), tensor([4])], -1, axis=0).values.tolist() == [[1, 2, 3], [4, -1, -1]]
    assert ops.pad([tensor([16777217])]).values.item() == 16777217
    assert ops.pad([tensor([1, 2]), tensor([0.7])]).values[1, 0] == tensor(0.7)
    assert ops.pad([torch.ones(2, device="meta").half()]).values.dtype == torch.float16
    assert ops.pad_batches([], 2) == []
    for call, message in [
        (lambda: ops.pad([]), "nothing to pad"),
        (lambda: ops.pad([tensor(1)]), "no axis"),
        (lambda: ops.pad_batches(pitches, 0), "at least 1"),
        (lambda: ops.pad([torch.ones(2, 3), torch.ones(1, 3)]), r"\(2, 3\) and \(1, 3\)"),
    ]:
        with pytest.raises(ds.Error, match=message):
            call()


def test_convolution_padding_and_the_gate():
    assert ops.flat_padding([[0, 0], [1, 0], [2, 3]]) == [2, 3, 1, 0, 0, 0]
    assert [ops.same_padding(*each) for each in [(3, 1), (7, 3), (11, 5), (4, 2)]] == [1, 9, 25, 3]
    with pytest.raises(ds.ConfigError, match=r"uneven padding, \(1, 2\)"):
        ops.same_padding(4)
    half = tensor([[[0.5], [0]]])
    assert ops.gated_tanh(half + half).tolist() == [[[pytest.approx(0.380797)]]]
    assert ops.gated_tanh(torch.ones(1, 4, 1)).shape == (1, 2, 1)
    with pytest.raises(ds.DataError, match="even"):
        ops.gated_tanh(torch.ones(1, 3, 1))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("norm", [lambda conv: conv, nn.utils.weight_norm, parametrizations.weight_norm])
@pytest.mark.parametrize("kind", [nn.Conv1d, nn.ConvTranspose1d])
def test_init_weights_reaches_the_underlying_parameters(norm, kind):
    block = type("ConvBlock", (nn.Sequential,), {})(conv := norm(kind(64, 64, 3)), linear := nn.Linear(4, 4))
    untouched = [conv.bias.clone(), linear.weight.clone()]
    ops.init_weights(block)
    conv(torch.zeros(1, 64, 3))  # The old weight norm computes its weight only now.
    assert conv.weight.std().item() == pytest.approx(0.01, rel=0.05)
    assert all(map(torch.equal, untouched, [conv.bias, linear.weight]))


@pytest.mark.parametrize(
    ("grad", "limit", "norm_type", "norm", "after"),
    [
        (tensor([3.0, -4]), 1, 2, 5, [1, -1]),
        (tensor([3.0, -4]), None, 2, 5, [3, -4]),
        (tensor([3.0, -4]), 1, math.inf, 4, [1, -1]),
        (tensor([3.0, -0.5]), 1, 1, 3.5, [1, -0.5]),
        (tensor([6e4, 6e4]).half(), 1, 2, 84853, [1, 1]),
        (tensor([math.inf, 2]), 1, 2, math.inf, [math.inf, 2]),
        (tensor([math.nan, 2]), 1, 2, math.nan, [math.nan, 2]),
    ],
)
def test_clip_gradients(grad, limit, norm_type, norm, after):
    weight = nn.Parameter(torch.zeros_like(grad))
    for weights in (iter([weight, nn.Parameter(torch.ones(1))]), weight, torch.optim.SGD([weight])):
        weight.grad = grad.clone()
        assert ops.clip_gradients(weights, limit, norm_type=norm_type).item() == pytest.approx(norm, 1e-5, nan_ok=True)
        assert weight.grad.tolist() == pytest.approx(after, nan_ok=True)
    with pytest.raises(ds.ConfigError, match="above 0"):
        ops.clip_gradients([weight], -1)


def test_accuracy():
    scores = tensor([[0.1, 0.7, 0.2], [0.5, 0.2, 0.3]])
    assert [ops.accuracy(scores, tensor([1, 2]), k).item() for k in (1, 2, 9)] == [50, 100, 100]
    assert ops.accuracy(scores.T.contiguous().T, tensor([1, 0, 2])[::2]) == 50
    targets = torch.arange(6).view(3, 2).T
    assert ops.accuracy(torch.eye(6)[targets.flatten()], targets) == ops.accuracy(torch.eye(6)[targets], targets) == 100
    assert ops.accuracy(scores[:0], targets[:0, 0]).isnan()
    with pytest.raises(ds.DataError, match="last axis"):
        ops.accuracy(torch.ones(2, 6, 3), targets)


def test_means(folder):
    mean, window, one = ops.Mean(), ops.Mean(3), ops.Mean(1)
    mean.update(9, 0)
    assert mean.mean == window.mean == 0
    mean.update(tensor(2.0, requires_grad=True) * 1)
    mean.update(4, 3)
    assert (mean.last, mean.mean, mean.sum, mean.count) == (4, 3.5, 14, 4) and type(mean.sum) is float
    for value in range(1, 5):
        window.update(value)
        one.update(value)
    assert (window.sum, window.count, window.mean, one.mean) == (9, 3, 3, 4)
    window.reset()
    assert window.count == 0
    for until in (2, 5):
        with ds.Run(folder) as run:
            run.track(mean=(mean := ops.Mean()), window=(window := ops.Mean(4)))
            for step in run.steps(until=until):
                mean.update(step)
                window.update(step)
    assert (mean.mean, window.mean) == (3, 3.5)


def test_scale_lr_and_model_size():
    optimizer = torch.optim.SGD([{"params": [torch.ones(1)], "lr": lr} for lr in (1e-6, tensor(0.5))])
    assert ops.scale_lr(optimizer, 0.1) == pytest.approx([1e-7, 0.05])
    assert [float(group["lr"]) for group in optimizer.param_groups] == pytest.approx([1e-7, 0.05])
    layer = nn.Linear(1024, 1024, bias=False)
    assert ops.model_size(nn.Sequential(layer, layer)) == (2**20, 2**20, 4 * 2**20)
    assert str(ops.model_size(layer.half())) == "1,048,576 parameters (1,048,576 trainable), 2.0 MiB"
    assert ops.model_size(nn.BatchNorm1d(2)).bytes == 4 * 8 + 8


def test_to_device_casts_floats_alone_and_keeps_containers():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Batch:
        inner: object

    pair = namedtuple("pair", "ids wave")
    packed = rnn.pack_sequence([torch.ones(1), torch.ones(2)], enforce_sorted=False)
    data = OrderedDict(
        nested=Batch(inner=Batch(inner=torch.ones(1, requires_grad=True) * 2)),
        pair=pair(tensor([2049]), np.arange(3.0)[::-1]),
        rest=[packed, torch.Size([2]), np.array(["a"]), tensor([True]), defaultdict(list, a=torch.ones(1)), "text"],
    )
    result = ops.to_device(data, "cpu", dtype=torch.float16)
    assert type(result) is OrderedDict and data["nested"].inner.inner.dtype == torch.float32
    assert result["nested"].inner.inner.dtype == torch.float16 and result["nested"].inner.inner.requires_grad
    assert (result["pair"].ids.tolist(), result["pair"].wave.tolist()) == ([2049], [2, 1, 0])
    moved, size, words, mask, table, text = result["rest"]
    assert (moved.data.dtype, moved.batch_sizes.dtype, mask.dtype) == (torch.float16, torch.int64, torch.bool)
    assert (type(size), words.tolist(), table.default_factory, text) == (torch.Size, ["a"], list, "text")
    moved = ops.to_device(data, "meta")["rest"][0]
    assert (moved.data.device.type, moved.batch_sizes.device.type) == ("meta", "cpu")


def test_choose_device(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    wanted = [5, "cuda:1", "cuda:1"]
    names = ("cpu", "cuda", "auto", 1, "CUDA:1", wanted, torch.device("cuda", 1))
    assert [str(ops.choose_device(name)) for name in names] == ["cpu", "cuda:0", "cuda:0", *["cuda:1"] * 4]
    assert wanted == [5, "cuda:1", "cuda:1"]
    with pytest.warns(UserWarning, match="no device 'cuda:7' here, so the CPU is used"):
        assert ops.choose_device(7).type == "cpu"
    for name, fallback in [("gpu0", True), (7, False)]:
        with pytest.raises(ds.ConfigError, match="auto, cuda:0, cuda:1"):
            ops.choose_device(name, fallback=fallback)
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert ops.choose_device().index == 1


def test_ranks_and_seeding(monkeypatch):
    assert (ops.get_rank(), ops.get_world_size(), ops.is_primary()) == (0, 1, True)
    monkeypatch.setenv("RANK", "1")
    assert not ops.is_primary()
    draws = []
    for seed in (3, 3, None):
        ops.seed_everything(seed)
        draws.append((random.random(), np.random.rand(), torch.rand(()).item()))
    assert draws[0] == draws[1] != draws[2]
    with pytest.raises(ds.ConfigError, match="at least 0"):
        ops.seed_everything(-1)


def everything(x, lengths, weight):
    path = ops.alignment_path(lengths[:, None], ops.length_mask(lengths, 6)[..., None].to(x.dtype))
    padded, _ = ops.pad([x[0], x[1, :, :2]])
    return (
        path,
        ops.gated_tanh(ops.slice_segments(padded, lengths, 3, lengths=lengths + 2)),
        ops.random_segments(x, 6, lengths=lengths)[0],
        ops.causal_mask(x.shape[-1], device=x.device),
        ops.accuracy(x[:, 0], lengths, 2),
        ops.clip_gradients([weight], 9.0),
        ops.to_device({"x": [x]}, dtype=torch.float32)["x"][0],
    )


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_they_compile_whole_and_work_in_half_precision(device):
    x, lengths = torch.randn(2, 4, 6, device=device).half(), tensor([1, 3], device=device)
    weight = nn.Parameter(x.clone())
    weight.grad = x.clamp(-5, 5)
    compiled = torch.compile(everything, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(x, lengths, weight), everything(x, lengths, weight))


def test_fractions_that_add_up_to_a_whole_frame_do_not_pass_it():
    assert ops.alignment_path(tensor([1.2, 0.8, 1]), torch.ones(3, 3)).sum(0).tolist() == [2, 0, 1]
    assert ops.alignment_path(torch.full((1000,), 0.1), torch.ones(101, 1000)).argmax(1)[:100].tolist() == [
        *range(0, 1000, 10)
    ]


def test_mixed_items_sparse_gradients_and_the_old_order_of_arguments():
    assert ops.pad([tensor([2049]), tensor([0.5]).half()]).values.tolist() == [[2049], [0.5]]
    table = torch.nn.Embedding(3, 1, sparse=True)
    (2 * table(tensor([1, 1]))).sum().backward()
    assert (ops.clip_gradients(table, 3), table.weight.grad.to_dense().tolist()) == (4, [[0], [3], [0]])
    with pytest.raises(ds.DataError, match="cannot be padded with -1"):
        ops.pad([torch.ones(1, dtype=torch.uint8)], -1)
    with pytest.raises(ds.DataError, match="size second"):
        ops.random_segments(torch.ones(2, 1, 9), tensor([9, 5]))
