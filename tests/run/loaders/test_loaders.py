"""Every case of loader resumes at its position."""

import functools
import itertools
import random
import time

import pytest
import torch
from harness import Noisy, assert_same_run, bits, noisy_loader, rows, train
from torch.utils import data

import dalsegno as ds


class ShufflesInPlace:
    def __init__(self):
        self.batches, self.rng = [[i, i + 1, i + 2] for i in range(0, 18, 3)], random.Random(0)

    def __iter__(self):
        self.rng.shuffle(self.batches)
        return iter(self.batches)


class Endless:
    def __iter__(self):
        return (random.randrange(22) for _ in itertools.count())


class KnowsItsEpoch(Noisy):
    epoch = None

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __getitem__(self, index):
        return super().__getitem__(index) + self.epoch


class Stream(data.IterableDataset):
    def __iter__(self):
        return (torch.rand(4) + random.random() for _ in range(22))


class Stateful:
    def __init__(self):
        self.place = self.epoch = 0

    def __iter__(self):
        while self.place < 6:
            self.place += 1
            yield torch.rand(3, 4) + self.place + self.epoch
        self.place, self.epoch = 0, self.epoch + 1

    def state_dict(self):
        return vars(self)

    def load_state_dict(self, state):
        vars(self).update(state)


def mixing_collate(items):
    return torch.stack(items) * random.random() + torch.rand(())


MAP_STYLE = {
    "own generator": lambda **kw: noisy_loader(generator=torch.Generator().manual_seed(1), **kw),
    "random collate": lambda **kw: noisy_loader(collate_fn=mixing_collate, drop_last=True, **kw),
    "weighted": lambda **kw: noisy_loader(shuffle=False, sampler=data.WeightedRandomSampler(range(22), 22), **kw),
    "distributed": lambda **kw: noisy_loader(shuffle=False, sampler=data.DistributedSampler(Noisy(), 1, 0), **kw),
    "in place": lambda **kw: data.DataLoader(Noisy(), batch_sampler=ShufflesInPlace(), **kw),
    "endless": lambda **kw: noisy_loader(shuffle=False, sampler=Endless(), **kw),
    "unbatched": lambda **kw: data.DataLoader(data.Subset(Noisy(), range(6)), None, shuffle=True, **kw),
    "subset": lambda **kw: data.DataLoader(data.Subset(Noisy(), range(22)), 4, shuffle=True, **kw),
    "set_epoch": lambda **kw: data.DataLoader(KnowsItsEpoch(), 4, **kw),
}


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("case", MAP_STYLE)
def test_map_style_loaders_resume_exactly_with_any_workers(folder, tmp_path, case):
    batches = train(tmp_path / "unbroken", 22, loader=MAP_STYLE[case])
    assert not torch.equal(batches[1], batches[7])
    starts = [
        (5, {"num_workers": 1}),
        (14, {"num_workers": 2, "persistent_workers": True}),
        (18, {}),
        (None, {"num_workers": 3}),
    ]
    for crash_at, workers in starts:
        train(folder, 22, loader=functools.partial(MAP_STYLE[case], **workers), crash_at=crash_at)
    assert_same_run(folder, tmp_path / "unbroken")
    assert rows(folder, "starts.jsonl")[-1]["loader"] == "rebuilt"


def test_spawned_workers_give_the_same_bits(folder, tmp_path):
    train(tmp_path / "unbroken")
    train(folder, loader=lambda: noisy_loader(num_workers=1, persistent_workers=True, multiprocessing_context="spawn"))
    assert bits(folder) == bits(tmp_path / "unbroken")


def test_each_epoch_has_every_item_in_a_new_order(folder):
    orders = {1: [], 2: []}
    loader = MAP_STYLE["own generator"]
    train(folder, loader=loader, each=lambda run, _: orders[run.epoch].extend(run.indices))
    assert sorted(orders[1]) == sorted(orders[2]) == list(range(22))
    assert orders[1] != orders[2]


def test_a_resume_loads_no_skipped_item_and_a_finished_run_none(folder):
    train(folder, crash_at=10)
    loader, wanted = noisy_loader(), []
    assert list(train(folder, loader=lambda: loader, each=lambda run, _: wanted.extend(run.indices))) == [9, 10, 11, 12]
    assert train(folder, loader=lambda: loader) == {}
    assert loader.dataset.loaded == wanted


def test_skipping_costs_about_a_shuffle(folder):
    def script(size, until):
        loader = data.DataLoader(Noisy(1_000_000), size, shuffle=True, collate_fn=len)
        loader.dataset.__getitems__ = lambda indices: indices
        with ds.Run(folder) as run:
            return list(run.steps(loader, until=until))

    script(500_000, 1)
    began = time.process_time()
    with pytest.warns(UserWarning, match="batch size was 500000 and is 100"):
        assert script(100, 2) == [100]
    assert time.process_time() - began < 2


def test_a_changed_batch_size_keeps_its_position(folder):
    seen = []
    train(folder, 2, each=lambda run, _: seen.extend(run.indices))
    with pytest.warns(UserWarning, match="not exact.*batch size was 4 and is 2"):
        train(folder, 9, loader=lambda: noisy_loader(batch_size=2), each=lambda run, _: seen.extend(run.indices))
    assert sorted(seen) == list(range(22))


@pytest.mark.parametrize("step", [3, 6], ids=["in an epoch", "at its end"])
def test_a_sampler_that_cannot_repeat_itself_is_noticed(folder, step):
    train(folder, step, loader=lambda: data.DataLoader(Noisy(), 4, sampler=list(range(22))))
    with pytest.warns(UserWarning, match="order is not what it was"):
        train(folder, 8, loader=lambda: data.DataLoader(Noisy(), 4, sampler=list(range(22))[::-1]))
    (reason,) = rows(folder, "starts.jsonl")[-1]["inexact"]
    assert reason.startswith("the sampler's order")


def test_batches_that_are_cut_elsewhere_are_noticed(folder):
    train(folder, 1, loader=lambda: data.DataLoader(Noisy(), batch_sampler=[[0, 1], [2, 3, 4]]))
    with pytest.warns(UserWarning, match="order is not what it was"):
        train(folder, 2, loader=lambda: data.DataLoader(Noisy(), batch_sampler=[[0, 1, 2], [3, 4]]))


def test_worker_init_fn_reaches_the_data_set(folder):
    def begin(_):
        data.get_worker_info().dataset.epoch = 5

    class Opened(Noisy):
        def __getitem__(self, index):
            return self.epoch

    with ds.Run(folder) as run:
        loader = data.DataLoader(Opened(), 2, num_workers=1, worker_init_fn=begin, multiprocessing_context="fork")
        assert [batch.tolist() for batch in run.steps(loader, until=1)] == [[5, 5]]


def test_items_are_fetched_on_one_thread(folder):
    torch.set_num_threads(2)
    try:
        with ds.Run(folder) as run:
            loader = noisy_loader(collate_fn=lambda _: torch.get_num_threads())
            assert [(batch, torch.get_num_threads()) for batch in run.steps(loader, until=1)] == [(1, 2)]
    finally:
        torch.set_num_threads(1)


def test_a_loader_with_state_resumes_through_it(folder, tmp_path):
    train(tmp_path / "unbroken", 22, loader=Stateful)
    for crash_at in (5, 14, 18, None):
        train(folder, 22, loader=Stateful, crash_at=crash_at)
    assert_same_run(folder, tmp_path / "unbroken")
    assert rows(folder, "starts.jsonl")[-1]["loader"] == "state_dict"
    assert list(ds.load(folder)) == ["model", "optimizer"]


def test_other_loaders_are_replayed_with_a_warning(folder, tmp_path):
    def loader():
        return data.DataLoader(Stream(), 4)

    train(tmp_path / "unbroken", loader=loader)
    train(folder, loader=loader, crash_at=10)
    with pytest.warns(UserWarning, match="2 batches are read again"):
        train(folder, loader=loader)
    assert_same_run(folder, tmp_path / "unbroken")
    assert rows(folder, "starts.jsonl")[-1]["loader"] == "replay"


def test_an_iterator_ends_the_run_when_it_runs_out(folder, tmp_path):
    def loader():
        return (torch.rand(2, 4) for _ in range(5))

    assert [len(train(folder, None, loader=loader)) for _ in range(2)] == [5, 0]
    with pytest.raises(ds.DataError, match="run out"):
        train(tmp_path / "more", 9, loader=loader)
    assert ds.load(tmp_path / "more").step == 5


def test_an_empty_loader_is_an_error_not_a_hang(folder):
    with pytest.raises(ds.DataError, match="data set length 22, batch size 30"):
        train(folder, loader=lambda: noisy_loader(batch_size=30, drop_last=True))


class Announcing(data.DataLoader):
    """Like Accelerate's, it iterates in its own way and tells when it has given its last batch."""

    def __iter__(self):
        for number, batch in enumerate(super().__iter__(), 1):
            self.at_end = number == len(self)
            yield batch


def test_a_loader_of_known_length_is_not_read_ahead_and_its_generator_is_seeded(folder, tmp_path):
    def script(place, **options):
        loader = Announcing(Noisy(), 4, shuffle=True, generator=torch.Generator())
        train(
            place,
            15,
            loader=lambda: loader,
            each=lambda run, _: agreed.append(run.epoch_ended == loader.at_end),
            **options,
        )

    agreed = []
    script(tmp_path / "unbroken")
    script(folder, crash_at=13)
    script(folder)
    assert all(agreed)
    assert_same_run(folder, tmp_path / "unbroken")


def test_a_loader_that_cannot_resume_exactly_says_so(folder):
    train(folder, 6, loader=lambda: Announcing(Noisy(), 4))
    with pytest.warns(UserWarning, match="not exact.*workers was 0 and is 1; the persistent workers"):
        train(folder, 7, loader=lambda: Announcing(Noisy(), 4, num_workers=1, persistent_workers=True))
