"""Segments, buckets, padding and cached features."""

import collections
import dataclasses

import numpy as np
import pytest
import soundfile
import torch
from harness import assert_same_run, flip_byte, train
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import dalsegno as ds
from dalsegno import audio
from dalsegno.data import BucketSampler, Clip, FeatureCache, PadCollate, Segments, features, read


def test_segments_read_only_their_part_from_anywhere_in_their_clip(tmp_path, monkeypatch):
    soundfile.write(tmp_path / "ramp.wav", np.arange(1, 30_001, dtype=np.int16), 1000)
    clips = [
        Clip(path=tmp_path / "ramp.wav", start=20, end=20.012),
        Clip(path=tmp_path / "ramp.wav", start=1, end=1.002),
    ]
    segments, sizes, reading = Segments(clips, sample_rate=1000, length=5), [], soundfile.SoundFile.read
    monkeypatch.setattr(
        soundfile.SoundFile, "read", lambda file, size, *a, **k: (sizes.append(size), reading(file, size, *a, **k))[1]
    )
    torch.manual_seed(0)
    assert {int(segments[1][0] * 32768) for _ in range(200)} == set(range(20_001, 20_009))
    assert (segments[2] * 32768).tolist() == [1001, 1002, 0, 0, 0]
    assert (len(segments), segments.clip(2), max(sizes)) == (3, clips[1], 5)


def test_buckets_waste_under_a_tenth_on_the_prompts(shared):
    seconds = [clip.seconds for clip in read(shared / "prompts")]
    for budget in (15, 30, 120):
        batches = list(BucketSampler(seconds, budget))
        padded = sum(len(batch) * max(seconds[index] for index in batch) for batch in batches)
        assert 1 - sum(seconds) / padded < 0.1


@given(st.lists(st.floats(0.01, 10), max_size=60), st.floats(10, 100))
def test_buckets_hold_each_item_once_within_the_budget(seconds, budget):
    sampler = BucketSampler(seconds, budget)
    batches = list(sampler)
    assert sorted(index for batch in batches for index in batch) == list(range(len(seconds)))
    assert len(batches) == len(sampler)
    assert all(len(batch) * max(seconds[index] for index in batch) <= budget * (1 + 1e-12) for batch in batches)


def test_a_clip_that_fits_no_batch_is_refused():
    with pytest.raises(ds.DataError, match="item 1 has 31 s"):
        BucketSampler([1, 31], 30)


def test_padding():
    Item = collections.namedtuple("Item", "mel ids")
    items = [
        {"pair": Item(torch.ones(2, 3), np.array([16777217])), "f0": torch.tensor([1]), "text": "a", "speaker": 1},
        {"pair": Item(torch.ones(2, 1), np.array([4, 5])), "f0": torch.tensor([0.7, 2]), "text": "b", "speaker": 2},
    ]
    batch = PadCollate({"mel": -11})(items)
    mels, lengths = batch["pair"].mel
    assert (mels[1].tolist(), lengths.tolist()) == ([[1, -11, -11]] * 2, [3, 1])
    assert batch["pair"].ids.values.tolist() == [[16777217, 0], [4, 5]]
    assert batch["f0"].values[1, 0] == pytest.approx(0.7)
    assert (batch["text"], batch["speaker"].tolist()) == (["a", "b"], [1, 2])
    assert PadCollate(-1, axis=0)([torch.ones(1, 2), torch.ones(2, 2)]).values[0].tolist() == [[1, 1], [-1, -1]]
    with pytest.raises(ds.DataError, match="differ in more than axis -1"):
        PadCollate()([torch.ones(1, 4), torch.ones(2, 3)])
    assert PadCollate()([[torch.ones(2), 1], [torch.ones(1), 2]])[0].lengths.tolist() == [2, 1]
    with pytest.raises(ds.DataError, match="cannot be padded with -11.5"):
        PadCollate(-11.5)(items)
    with pytest.raises(ds.DataError, match="'mels', which the items lack"):
        PadCollate({"mels": 0})(items)


def test_a_cached_feature_cannot_go_stale(folder):
    calls = []

    def compute(wave):
        calls.append(1)
        return (wave + torch.rand(())).expand(2, -1).T

    def cost(wave, definition, compute=compute):
        count, state = len(calls), torch.get_rng_state()
        feature = FeatureCache(folder, compute, definition)(wave)
        assert torch.equal(state, torch.get_rng_state())
        return len(calls) - count, feature.tolist()

    wave, mel = torch.zeros(9), audio.Mel()
    first = cost(wave, mel)
    assert (first[0], cost(wave.clone(), audio.Mel())) == (1, (0, first[1]))
    flip_byte(next(folder.rglob("*.safetensors")))
    assert cost(wave, mel) == first
    assert cost(wave + 1e-9, mel)[0] == cost(wave, dataclasses.replace(mel, n_mels=40))[0] == 1
    layer = torch.nn.Linear(9, 1)
    before = cost(wave, None, layer)[1]
    cache = FeatureCache(folder, layer, None)
    cache(wave)
    layer.load_state_dict({"bias": layer.bias + 1}, strict=False)
    assert cache(wave).tolist() == pytest.approx([before[0] + 1])


class Mels:
    def __init__(self, clips, cache):
        mel = audio.Mel(sample_rate=8000, f_max=None, n_mels=4)
        self.clips, self.features = clips, FeatureCache(cache, audio.MelTransform(mel), mel)

    def __len__(self):
        return len(self.clips)

    def __getitem__(self, index):
        return self.features(self.clips[index].load(8000)) + torch.rand(())


def frames(items):
    return PadCollate()(items).values.transpose(1, 2)


@pytest.mark.parametrize("kind", ["buckets", "segments"])
def test_all_of_them_resume_exactly(shared, folder, tmp_path, kind):
    clips = read(shared / "digits")[::50]

    def loader(workers, cache):
        if kind == "segments":
            return DataLoader(Segments(clips, sample_rate=11025, length=4), 64, shuffle=True, num_workers=workers)
        sampler = BucketSampler([clip.seconds for clip in clips], 3)
        return DataLoader(Mels(clips, tmp_path / cache), batch_sampler=sampler, collate_fn=frames, num_workers=workers)

    train(tmp_path / "unbroken", 26, loader=lambda: loader(0, "a"))
    for crash_at, workers, cache in [(6, 2, "b"), (18, 0, "c"), (None, 1, "b")]:
        train(folder, 26, loader=lambda: loader(workers, cache), crash_at=crash_at)  # noqa: B023
    assert_same_run(folder, tmp_path / "unbroken")


@pytest.mark.parametrize("hashed_whole", [2**25, 0])
@pytest.mark.parametrize("method", [False, True])
def test_the_cache_sees_weights_change_behind_the_version_counter(folder, monkeypatch, hashed_whole, method):
    monkeypatch.setattr(features, "_HASHED_WHOLE_BYTES", hashed_whole)
    layer, wave = torch.nn.Linear(64, 64), torch.randn(64)
    cache, ema = FeatureCache(folder, layer.forward if method else layer, None), ds.EMA(layer)
    assert torch.equal(first := cache(wave), layer(wave))
    layer(wave).sum().backward()
    torch.optim.Adam(layer.parameters(), fused=True).step()
    assert torch.equal(cache(wave), layer(wave)) and not torch.equal(cache(wave), first)
    with ema.applied():
        assert torch.equal(cache(wave), first)
    assert torch.equal(cache(wave), layer(wave))

    # One element, which a sample misses. A new entry must still not be stored under the old weights.
    old, other = layer.weight[0, 1].item(), torch.randn(64)
    layer.weight.data[0, 1] = 5
    assert torch.equal(cache(other), layer(other))
    layer.weight.data[0, 1] = old
    assert torch.equal(FeatureCache(folder, layer.forward if method else layer, None)(other), layer(other))
