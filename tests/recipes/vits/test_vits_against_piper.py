"""Our training step beside that of Piper's own model, which serves here as the reference and nowhere else."""

import functools
import re
import sys
import types

import pytest
import torch
from torch.testing import assert_close

import dalsegno as ds
from dalsegno.data import synthetic
from dalsegno.ops import random_segments
from dalsegno.recipes import InitWeights, TrainContext
from dalsegno.recipes.api.optimizer_step import OptimizerStep
from dalsegno.recipes.vits import metadata
from dalsegno.recipes.vits.config import VitsConfig
from dalsegno.recipes.vits.train import build_trainer

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
FRAMES = 6
DECODERS = {
    1: {"resblock_kernel_sizes": (3, 7), "resblock_dilations": ((1, 3, 5), (1, 3, 5))},
    2: {"resblock_kernel_sizes": (3, 5), "resblock_dilations": ((1, 2), (2, 6))},
}


def best_paths(scores, mask):
    """In place of Piper's Cython search, which its wheel does not have: the recursion as the paper states it."""
    paths = torch.zeros_like(scores)
    for row, table in enumerate(scores.tolist()):

        @functools.cache
        def best(frame, token, table=table):
            if token < 0 or token > frame:
                return -torch.inf, ()
            total, tokens = max(best(frame - 1, token), best(frame - 1, token - 1)) if frame else (0, ())
            return total + table[frame][token], (*tokens, token)

        frames, tokens = int(mask[row, :, 0].sum()), int(mask[row, 0].sum())
        paths[row, range(frames), best(frames - 1, tokens - 1)[1]] = 1
    return paths


@pytest.fixture
def piper_model(monkeypatch):
    """Piper's `VitsModel`, without its data loading, and drawing its segments as we do."""
    import piper.train.vits.commons

    monkeypatch.setitem(sys.modules, "piper.train.vits.dataset", types.SimpleNamespace(Batch=None))
    search = types.SimpleNamespace(maximum_path=best_paths)
    monkeypatch.setattr(piper.train.vits, "monotonic_align", search, raising=False)
    monkeypatch.setattr(
        piper.train.vits.commons, "rand_slice_segments", lambda x, ends, size: random_segments(x, size, lengths=ends)
    )
    from piper.train.vits.lightning import VitsModel

    return VitsModel


def gradients(module):
    """By the published names."""
    endings = {"0": "weight_g", "1": "weight_v"}
    return {
        re.sub(r"parametrizations\.weight\.original(\d)", lambda match: endings[match[1]], name): parameter.grad
        for name, parameter in module.named_parameters()
    }


def assert_same_gradients(ours, theirs):
    assert ours.keys() == theirs.keys()
    largest = max(each.norm() for each in theirs.values())
    for name, expected in theirs.items():
        assert (ours[name] - expected).norm() <= 1e-3 * expected.norm() + 1e-7 * largest, name


@pytest.mark.parametrize(("speakers", "resblock"), [(["ann"], 2), (["ann", "bo", "cy"], 1)])
def test_losses_and_gradients_are_those_of_pipers_model(piper_model, tmp_path, speakers, resblock):
    from piper.train.vits.mel_processing import spectrogram_torch

    torch.manual_seed(0)
    decoder = DECODERS[resblock]
    reference = piper_model(
        num_speakers=len(speakers),
        gin_channels=8 if len(speakers) > 1 else 0,
        inter_channels=16,
        hidden_channels=16,
        filter_channels=32,
        n_layers=2,
        upsample_initial_channel=32,
        resblock=str(resblock),
        resblock_kernel_sizes=decoder["resblock_kernel_sizes"],
        resblock_dilation_sizes=decoder["resblock_dilations"],
        segment_size=FRAMES * 256,
        mos_metric=None,
    )
    with torch.no_grad():  # The flows begin as the identity, which would hide most of their layers.
        for parameter in reference.model_g.parameters():
            parameter += 0.03 * torch.randn_like(parameter)

    sizes = {"encoder_layers": 2, "flow_layers": 4, "posterior_layers": 16, "resblock": resblock, **decoder}
    full = {
        "segment_frames": FRAMES,
        "periods": [2, 3, 5, 7, 11],
        "discriminator_channels": 1024,
        "optim": {"max_norm": 1e9},
    }
    config = VitsConfig(recipe="vits", preset="tiny", model=sizes, full=full)
    folder = synthetic.write(tmp_path / "data")
    clips = [
        ds.data.Clip(path=folder / f"babble-0{number}.wav", text=text, speaker=speakers[-number], end=end)
        for number, (text, end) in enumerate([("sa mi", 0.5), ("no hu fe", 0.8)])
    ]
    known = metadata.build_metadata(metadata.default_id_map("text"), speakers=speakers)
    device, notices = torch.device("cpu"), []
    common = {"device": device, "metadata": known, "init": None, "cache": tmp_path, "info": notices.append}
    context = TrainContext(clips=clips, held_out=clips, _optimizer_step=OptimizerStep(device, torch.float32), **common)
    trainer = build_trainer(config, context)
    checkpoint = ds.Checkpoint({"state_dict": reference.state_dict()}, tmp_path, 0, {}, {})
    weights = reference.model_g.state_dict()
    trainer.init_weights(
        InitWeights(weights=weights, metadata=known, checkpoint=checkpoint, _skip=[], _info=print, _matched=set())
    )
    assert notices == []  # Nothing is left to rebuild.

    items = [trainer.dataset[index] for index in range(2)]
    batch = trainer.collate_fn(items)
    trainer.opt_d.param_groups[0]["lr"] = 0  # Piper scores the generator before the discriminators' update.
    torch.manual_seed(1)
    ours = trainer.training_step(batch, 1)["loss"]

    spectrograms = [spectrogram_torch(item.wave[None], 1024, 22050, 256, 1024)[0] for item in items]
    torch.manual_seed(1)
    loss_g, loss_d, theirs = reference._compute_loss(
        types.SimpleNamespace(
            phoneme_ids=batch.ids,
            phoneme_lengths=batch.token_counts,
            spectrograms=ds.ops.pad(spectrograms).values,
            spectrogram_lengths=batch.frame_counts,
            audios=batch.waves[:, None],
            audio_lengths=None,
            speaker_ids=batch.speakers,
        )
    )
    loss_g.backward(inputs=list(reference.model_g.parameters()))
    loss_d.backward()

    names = {"mel": "mel", "kl": "kl", "duration": "dur", "adversarial": "gen", "discriminator": "disc"}
    expected = {name: theirs[short] for name, short in names.items()} | {"feature_matching": theirs["fm"] / 2}
    assert_close(ours, expected, rtol=1e-5, atol=0)
    assert_same_gradients(gradients(trainer.generator), gradients(reference.model_g))
    assert_same_gradients(gradients(trainer.discriminators), gradients(reference.model_d))
