"""Resuming streams, and samplers that have a state."""

import random
import runpy
import warnings
from contextlib import suppress
from unittest import mock

import pytest
import torch
from harness import ROOT, Crash, assert_same_run, rows
from torch.utils.data import DataLoader

import dalsegno as ds
from dalsegno import tars
from dalsegno.data import synthetic
from dalsegno.state.fingerprints import quick_digest


def collect(folder, loader, until, **options):
    with ds.Run(folder) as run:
        return [torch.as_tensor(batch).tolist() for batch in run.steps(loader, until=until, **options)]


def reasons(folder):
    return " ".join(rows(folder, "starts.jsonl")[-1]["inexact"])


def hugging_face(buffer_size):
    import datasets
    from torchdata.stateful_dataloader import StatefulDataLoader

    stream = datasets.Dataset.from_dict({"n": range(400)}).to_iterable_dataset(num_shards=4)
    return StatefulDataLoader(
        stream.shuffle(seed=0, buffer_size=buffer_size), 4, collate_fn=lambda batch: [row["n"] for row in batch]
    )


def test_a_shuffle_buffer_that_loses_items_is_not_recorded_as_exact(folder):
    before = collect(folder, hugging_face(50), 30)
    with pytest.warns(UserWarning, match="not exact to the bit: the StatefulDataLoader gives other batches"):
        after = collect(folder, hugging_face(50), None, epochs=1)
    assert len({n for batch in before + after for n in batch}) < 400 and "other batches" in reasons(folder)


def test_webdatasets_own_shuffle_is_not_recorded_as_exact(folder, tmp_path):
    import webdataset

    tars.write(tmp_path / "a.tar", [(f"{n}.txt", str(n).encode()) for n in range(400)])

    def loader():
        stream = webdataset.WebDataset(str(tmp_path / "a.tar"), shardshuffle=False).shuffle(100)
        return DataLoader(stream.map(lambda sample: int(sample["txt"])), batch_size=4)

    collect(folder, loader(), 30)
    with pytest.warns(UserWarning, match="30 batches are read again|not exact"):
        collect(folder, loader(), 31)
    assert "the DataLoader gives other batches than before" in reasons(folder)


class Shuffled:
    reads = 0

    def __iter__(self):
        for number in random.sample(range(1000), 1000):
            self.reads += 1
            yield number


def test_fast_forward_can_be_turned_off(folder):
    before, stream = collect(folder, Shuffled(), 500), Shuffled()
    with pytest.warns(UserWarning) as told:
        after = collect(folder, stream, 510, fast_forward=False)
    assert stream.reads == 11 and after != before[:10]
    assert [str(each.message) for each in told] == [f"This resume is not exact to the bit: {reasons(folder)}."]
    assert reasons(folder) == "with fast_forward=False, the Shuffled begins its epoch again"


def test_a_fingerprint_heeds_samples_and_not_random_ids():
    wave = torch.randn(8, 16000)
    assert quick_digest({"id": "a", "x": wave}) == quick_digest({"id": "b", "x": wave.clone()})
    others = [wave, wave.flip(0), wave[:4], wave.numpy() + 1, ["a"], ["b"], {"wav": b"RIFF1"}, {"wav": b"RIFF2"}]
    assert len(set(map(quick_digest, others))) == len(others)
    assert quick_digest([torch.empty(3, device="meta"), object()]) is None


class OwnGenerator:
    def __init__(self):
        self.generator, self.passes = random.Random(0), 0

    def __iter__(self):
        self.passes += 1
        return iter(self.generator.sample(range(8), 8))

    def state_dict(self):
        return {"generator": self.generator.getstate()}

    def load_state_dict(self, state):
        self.generator.setstate(state["generator"])


class StateOfNoUse(OwnGenerator):
    def state_dict(self):
        return {"initial": self.generator.getstate()} if not self.passes else {}

    def load_state_dict(self, state):
        if state:
            self.generator.setstate(state["initial"])


class StateThatCannotBeStored(OwnGenerator):
    def state_dict(self):
        return {"generator": self.generator}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("stop", [198, 200])
@pytest.mark.parametrize(("kind", "passes"), [(OwnGenerator, 2), (StateOfNoUse, 52), (StateThatCannotBeStored, 51)])
def test_a_samplers_state_saves_going_through_the_earlier_epochs(folder, tmp_path, kind, passes, stop):
    expected = collect(tmp_path / "unbroken", DataLoader(range(8), 2, sampler=kind()), 204)
    before, sampler = collect(folder, DataLoader(range(8), 2, sampler=kind()), stop), kind()
    assert before + collect(folder, DataLoader(range(8), 2, sampler=sampler), 204) == expected
    assert sampler.passes == passes


@pytest.mark.parametrize("library", ["datasets", "webdataset", "lhotse"])
def test_the_example_resumes_exactly(folder, tmp_path, cli, library):
    assert cli("prepare", synthetic.write(tmp_path / "clips"), "--out", tmp_path / "packed", "--shards", 4)[0] == 0
    main, log = runpy.run_path(str(ROOT / "examples/streams.py"))["main"], ds.Run.log
    main(tmp_path / "unbroken", tmp_path / "packed", library)
    for crash_at in (7, 13, 17, 22, None):

        def log_or_crash(run, values, crash_at=crash_at):
            log(run, values)
            if run.step == crash_at:
                raise Crash

        with suppress(Crash), warnings.catch_warnings(action="ignore"), mock.patch("dalsegno.Run.log", log_or_crash):
            main(folder, tmp_path / "packed", library)
        assert reasons(folder) == ""
    assert ds.history(folder)["loss"] == ds.history(tmp_path / "unbroken")["loss"]
    if library != "lhotse":  # Its state holds a sampler's diagnostics too.
        assert_same_run(folder, tmp_path / "unbroken")
