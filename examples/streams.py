"""Loaders of Hugging Face datasets, WebDataset and Lhotse, each built so that it resumes exactly.

dalsegno prepare recordings/ --out packed --shards 8
python examples/streams.py runs/stream packed LIBRARY

LIBRARY is datasets (which needs torchdata too), webdataset or lhotse. docs/streams.md tells what a resume costs.
"""

import io
import random
import sys
from pathlib import Path

import soundfile
import torch
from torch.utils.data import DataLoader

import dalsegno as ds

SAMPLES = 1024


def training_clips(packed):
    return [clip for clip in ds.data.read(packed) if clip.split == "train"]


def to_batch(waves):
    return torch.stack([torch.as_tensor(wave[:SAMPLES]).float() for wave in waves])[:, None]


def from_datasets(packed):
    """Only the order of the shards is shuffled: a shuffle buffer is no part of the stream's state."""
    import datasets
    from torchdata.stateful_dataloader import StatefulDataLoader

    rows = datasets.Dataset.from_dict({"path": [str(clip.path) for clip in training_clips(packed)]})
    stream = rows.to_iterable_dataset(num_shards=4).shuffle(seed=0, buffer_size=1)
    return StatefulDataLoader(
        stream, batch_size=4, collate_fn=lambda batch: to_batch(ds.audio.load(row["path"])[0] for row in batch)
    )


def from_webdataset(packed):
    """Its own shuffles are seeded by the clock, or count the epochs themselves. These draw from the run's seed."""
    import webdataset

    paths = sorted((packed / "shards/train").glob("*.tar"))
    stream = webdataset.DataPipeline(
        lambda: ({"url": str(path)} for path in random.sample(paths, len(paths))),
        webdataset.tarfile_to_samples(),
        webdataset.shuffle(100, rng=random),
        webdataset.map(lambda sample: soundfile.read(io.BytesIO(sample["wav"]))[0]),
    )
    return DataLoader(stream, batch_size=4, collate_fn=to_batch)


class CutBatches(torch.utils.data.Dataset):
    def __getitem__(self, cuts):
        return to_batch(cut.load_audio()[0] for cut in cuts)


def from_lhotse(packed):
    """Its sampler has a state, so a resume does not go through the earlier epochs."""
    import lhotse

    cuts = []
    for clip in training_clips(packed):
        soundfile.write(file := io.BytesIO(), clip.load(16000).numpy(), 16000, format="wav")
        cuts.append(lhotse.Recording.from_bytes(file.getvalue(), clip.path.stem).to_cut())
    sampler = lhotse.dataset.DynamicCutSampler(lhotse.CutSet.from_cuts(cuts), max_cuts=4, shuffle=True)
    return DataLoader(CutBatches(), sampler=sampler, batch_size=None)


def main(folder, packed, library):
    with ds.Run(folder, save_every=5) as run:
        loader = {"datasets": from_datasets, "webdataset": from_webdataset, "lhotse": from_lhotse}[library](
            Path(packed)
        )
        model = torch.nn.Conv1d(1, 1, 16)  # It predicts each sample from the 16 before it.
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
        run.track(model=model, optimizer=optimizer)
        for waves in run.steps(loader, until=24):
            loss = torch.nn.functional.l1_loss(model(waves[..., :-1]), waves[..., 16:])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            run.log({"loss": loss})


if __name__ == "__main__":
    main(*sys.argv[1:])
