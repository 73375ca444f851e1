"""A mapping of loaders, side by side or mixed by weights."""

from collections import Counter
from contextlib import suppress

import pytest
import torch
from harness import Crash, Noisy, rows
from torch.testing import assert_close
from torch.utils.data import DataLoader

import dalsegno as ds


class Counting:
    """A stream with a state."""

    position = 0

    def __iter__(self):
        while self.position < 5:
            self.position += 1
            yield torch.tensor(self.position)
        self.position = 0

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


def loaders(workers=0):
    return {
        "paired": DataLoader(Noisy(10), batch_size=4, shuffle=True),
        "unpaired": DataLoader(Noisy(22), batch_size=3, shuffle=True, num_workers=workers),
        "stream": Counting(),
    }


def collect(folder, given, crash_at=None, **options):
    found = {}
    with suppress(Crash), ds.Run(folder, save_every=1) as run:
        for batch in run.steps(given, **options):
            if run.step == crash_at:
                raise Crash
            found[run.step] = {"batch": batch, "at": (run.epoch, run.epoch_ended), "indices": run.indices}
    return found


def test_each_loader_has_its_own_epochs_and_the_first_counts(folder):
    two = {name: DataLoader(range(size), batch_size=4, shuffle=True) for name, size in (("a", 8), ("b", 12))}
    found = list(collect(folder, two, epochs=3).values())
    assert [each["at"] for each in found] == [(epoch, ended) for epoch in (1, 2, 3) for ended in (False, True)]
    of_b = torch.cat([each["batch"]["b"] for each in found]).view(2, 12).tolist()
    assert sorted(of_b[0]) == sorted(of_b[1]) == list(range(12)) and of_b[0] != of_b[1]
    assert found[0]["indices"] == [(name, index) for name in "ab" for index in found[0]["batch"][name].tolist()]


def test_like_loaders_are_not_shuffled_alike(folder):
    (step,) = collect(folder, {name: DataLoader(range(99), 9, True) for name in "ab"}, until=1).values()
    assert step["batch"]["a"].tolist() != step["batch"]["b"].tolist()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("accumulate", [None, 2])
@pytest.mark.parametrize("weights", [None, {"paired": 2, "unpaired": 1, "stream": 1.5}])
def test_a_resume_at_every_step_gives_the_same_batches(folder, tmp_path, weights, accumulate):
    options = {"until": 20, "weights": weights, "accumulate": accumulate}
    expected, found = collect(tmp_path / "unbroken", loaders(), **options), {}
    for step in range(2, 22):
        found |= collect(folder, loaders(workers=int(step == 9)), step, **options)
    assert repr(found) == repr(expected) and len(found) == 20
    assert not any(start["inexact"] for start in rows(folder, "starts.jsonl"))


def test_weights_set_how_often_each_is_drawn(folder):
    with ds.Run(folder) as run:
        drawn = list(run.steps({"a": [1, 2, 3], "b": [4], "c": [5]}, until=2000, weights={"a": 3, "b": 1, "c": 0}))
    counts = Counter(name for name, _ in drawn)
    assert counts.keys() == {"a", "b"} and counts["a"] / 2000 == pytest.approx(0.75, abs=0.03)
    assert [batch for name, batch in drawn if name == "a"][:7] == [1, 2, 3, 1, 2, 3, 1]


def test_a_loader_that_comes_leaves_the_others_in_their_places(folder, tmp_path):
    expected = collect(tmp_path / "unbroken", loaders(), until=6)
    collect(folder, loaders(), until=4)
    with pytest.warns(UserWarning, match="loader was a mapping of paired, unpaired, stream and is a mapping of new"):
        found = collect(folder, {"new": [7, 8]} | loaders(), until=6)
    assert found[5]["batch"].pop("new") == 7
    assert_close(found[5]["batch"], expected[5]["batch"])


def test_the_loop_ends_when_any_iterator_does(folder):
    assert list(collect(folder, {"a": [1, 2], "b": iter(range(3))})) == [1, 2, 3]


@pytest.mark.parametrize(
    ("given", "weights", "message"),
    [
        ({}, None, "empty mapping"),
        ({"a": "text"}, None, "got a str under 'a'"),
        ({1: [1]}, None, "got a list under 1"),
        ({"a": 5}, None, "another iterable, not 5"),
        ([1], {"a": 1}, "needs a mapping of loaders"),
        ({"a": [1], "b": [1]}, {"a": 1}, "one weight under each"),
        ({"a": [1], "b": [1]}, {"a": 0, "b": 1}, "above 0, since the first"),
        ({"a": [1], "b": [1]}, {"a": 1, "b": float("nan")}, "weight of 'b' is nan"),
    ],
)
def test_mistakes_are_named(folder, given, weights, message):
    with pytest.raises(ds.ConfigError, match=message):
        collect(folder, given, until=1, weights=weights)
