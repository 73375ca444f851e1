"""DAC beside transformers in the three published shapes, and the codec's memory on long recordings. POSIX only.

python benchmarks/dac.py shapes [NAME_OR_FOLDER ...]
python benchmarks/dac.py memory

Without names, `shapes` has transformers save random weights. Each model is compared, fine-tuned for two steps,
exported and compared again.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import torch
import transformers
from corpora import require_test_data
from data import measured

import dalsegno as ds
from dalsegno import recipes
from dalsegno.recipes.engine.export import export_model

SHAPES = {16000: ([2, 4, 5, 8], 12), 24000: ([2, 4, 5, 8], 32), 44100: ([2, 4, 8, 8], 9)}
SECONDS = 6  # More than one chunk at every rate.
TWO_STEPS = ["steps=2", "discriminator_warmup=1", "batch_size=1", "optim.lr=2e-5", "optim.ramp=1"]


def save_random(folder, rate):
    """transformers' own first weights are so small that any two decoders would agree."""
    torch.manual_seed(0)
    strides, codebooks = SHAPES[rate]
    config = transformers.DacConfig(sampling_rate=rate, downsampling_ratios=strides, n_codebooks=codebooks)
    model = transformers.DacModel(config)
    for name, weight in model.state_dict().items():
        if name.endswith("alpha"):
            weight.uniform_(0.5, 2)
        else:
            weight.normal_(0, 0.02 if name.endswith("bias") else 0.6 * weight[0].numel() ** -0.5)
    model.save_pretrained(folder)
    transformers.DacFeatureExtractor(sampling_rate=rate, hop_length=config.hop_length).save_pretrained(folder)
    return folder


@torch.no_grad()
def compare(label, codec, source, recording):
    rate = codec.sample_rate
    wave = ds.audio.load(recording, rate)[0][: SECONDS * rate + 7]
    theirs = transformers.AutoModel.from_pretrained(source)
    inputs = transformers.AutoProcessor.from_pretrained(source)(wave.numpy(), sampling_rate=rate, return_tensors="pt")
    tokens = theirs.encode(inputs["input_values"]).audio_codes
    expected = theirs.decode(audio_codes=tokens).audio_values[0]
    error = (codec.decode(tokens[0])[: len(expected)] - expected).abs().max()
    unequal = (codec.encode(wave, rate) != tokens[0]).sum()
    print(
        f"{rate} Hz, {label}: {unequal} of {tokens.numel():,} tokens differ ({len(tokens.unique())} codes in use); "
        f"waves of RMS {expected.square().mean().sqrt():.2f} differ by {error:.1e}",
        flush=True,
    )


def shapes(test_data, scratch, sources):
    recording = test_data / "ljspeech/wavs/LJ001-0001.wav"
    for number, clip in enumerate(ds.data.read(test_data / "ljspeech")[:3]):
        ds.audio.save(scratch / f"data/{number}.wav", clip.load(22050)[:22050], 22050)
    for number, source in enumerate(sources or (save_random(scratch / str(rate), rate) for rate in SHAPES)):
        compare("theirs in ours", recipes.load(source), source, recording)
        run, out = scratch / f"run-{number}", scratch / f"export-{number}"
        recipes.train("codec", run, data=scratch / "data", init=source, preset="tiny", overrides=TWO_STEPS)
        export_model(run, out, name=None, at="latest", average=None, options={})
        compare("ours in theirs", recipes.load(run, "latest"), out, recording)


def memory(test_data, scratch):
    clips = ds.data.read(test_data / "prompts")
    joined = np.concatenate([soundfile.read(clip.path, dtype="int16")[0] for clip in clips])
    for network in ("spectral", "waveform", "dac"):
        run = scratch / network
        recipes.train("codec", run, preset="tiny", overrides=[f"network={network}"])
        for minutes in (6, 60):
            soundfile.write(scratch / "long.wav", np.resize(joined, minutes * 60 * 16000 + 1), 16000)
            for source, out in [("long.wav", "long.dsc"), ("long.dsc", "back.wav")]:
                peak = measured("generate", run, scratch / source, "--out", scratch / out)[1]
                print(f"{network}, {minutes} min, {source} to {out}: {peak:.0f} MiB", flush=True)
            assert soundfile.info(scratch / "back.wav").frames == minutes * 60 * 16000 + 1

        codec, wave = recipes.load(run, "latest"), torch.from_numpy(joined[: 60 * 16000] / 32768)
        tokens = codec.encode(wave, 16000)
        chunked = codec.decode(tokens)
        codec._model._chunk = tokens.shape[1]
        unequal, error = (codec.encode(wave, 16000) != tokens).sum(), (codec.decode(tokens) - chunked).abs().max()
        print(f"{network}, a minute in one piece: {unequal} of {tokens.numel():,} tokens differ, waves by {error:.1e}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        if sys.argv[1] == "shapes":
            shapes(require_test_data(), Path(folder), sys.argv[2:])
        else:
            memory(require_test_data(), Path(folder))
