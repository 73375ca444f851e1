"""One training step of the presets `vocos` and `hifigan`, beside the published code's from the same weights and batch.

python benchmarks/papers vocos CHECKOUT      # of gemelo-ai/vocos, which needs einops
python benchmarks/papers hifigan CHECKOUT    # of jik876/hifi-gan

It runs the code in that checkout. The models have their full size, and the batch has crops of LJ Speech.
"""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

import comparison
import hifigan_reference
import torch
import vocos_reference

import dalsegno as ds

sys.path.append(str(Path(__file__).resolve().parents[1]))
from corpora import require_test_data

# The baseline: each preset with the keys that it was given for this purpose back at their defaults.
DEFAULTS = {
    "vocos": ["discriminators.objective=hifigan", "discriminators.resolution_weight=1", "mel_loss=whole_band"],
    "hifigan": ["discriminators.legacy_spectral_norm=false"],
}


def vocos_step(checkout, clips, seed):
    torch.manual_seed(seed)
    crops = ds.data.Segments(clips, sample_rate=24000, length=16384)
    batch = torch.stack([crops[index] for index in torch.randperm(len(crops))[: len(clips)].tolist()]).float()
    experiment, optimizers, _ = vocos_reference.build_experiment(ds.load_config(checkout / "configs/vocos.yaml"))
    vocos_reference.spread_scores(experiment, batch)
    return vocos_reference.reference_step(experiment, optimizers, batch)


def hifigan_step(checkout, clips, seed):
    with tempfile.TemporaryDirectory() as folder:
        wavs = [Path(folder, f"{number}.wav") for number in range(len(clips))]
        for clip, path in zip(clips, wavs, strict=True):
            ds.audio.save(path, clip.load(22050), 22050)
        return hifigan_reference.reference_step(checkout / "config_v1.json", wavs, seed)


def main(preset, checkout, batch_size, seed):
    sys.path.insert(0, str(checkout))
    clips = ds.data.read(require_test_data() / "ljspeech")[:batch_size]
    take_step = vocos_step if preset == "vocos" else hifigan_step

    def ours_from(reference, overrides=()):
        step = comparison.our_step(comparison.build_trainer(preset, overrides, clips), reference)
        return comparison.differences(step, reference)

    with comparison.in_float64():
        columns = {"ours, float64": ours_from(take_step(checkout, clips, seed))}
    reference = take_step(checkout, clips, seed)
    columns["ours, float32"] = ours_from(reference)
    with torch.backends.mkldnn.flags(enabled=False):
        columns["itself, no oneDNN"] = comparison.differences(take_step(checkout, clips, seed), reference)
    columns["default keys"] = ours_from(reference, DEFAULTS[preset])
    print(" " * 20, *(f"{title:>18}" for title in columns))
    for name in sorted(columns["default keys"]):
        print(f"{name:20}", *(f"{column[name]:18.1e}" for column in columns.values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("preset", choices=DEFAULTS)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    warnings.simplefilter("ignore", FutureWarning)  # Both use the old weight norm.
    main(**vars(parser.parse_args()))
