"""Which encoder, and which of its layers, a voice should take its content from: python benchmarks/voice_encoders.py

A ridge regression stands in for the synthesiser. It maps a layer's frames to one speaker's mel cepstra, and its
distortion is measured in dB on other clips: of that speaker, and of a second one who says the same digits. The trivial
baseline is the speaker's mean. Whisper's encoder is given each clip as it is, without padding to 30 s.
"""

import time

import librosa
import numpy as np
import torch
import transformers
from corpora import require_test_data
from sklearn.linear_model import RidgeCV
from torch.nn import functional

from dalsegno import audio

RATE, HOP = 16000, 320


def wav2vec2_layers(name):
    model = transformers.AutoModel.from_pretrained(name).eval()

    def layers(wave):
        padded = functional.pad((wave - wave.mean()) / wave.std(), (200, 400))
        return model(padded[None], output_hidden_states=True).hidden_states[1:]

    return layers


def whisper_layers(name):
    encoder = transformers.WhisperModel.from_pretrained(name).encoder.eval()
    to_mel = transformers.WhisperFeatureExtractor.from_pretrained(name)

    def layers(wave):
        padded = functional.pad(0.05 * wave / wave.std(), (0, 2 * HOP)).numpy()
        mel = to_mel(padded, sampling_rate=RATE, padding="longest", return_tensors="pt").input_features
        states = functional.gelu(encoder.conv2(functional.gelu(encoder.conv1(mel)))).mT
        states = states + encoder.embed_positions.weight[: states.shape[1]]
        return [states := layer(states, None) for layer in encoder.layers]

    return layers


def cepstra(wave, f_max):
    """`[frames, 16]` without the level, and which frames are within 30 dB of the loudest."""
    mel = librosa.feature.melspectrogram(y=wave.numpy(), sr=RATE, n_fft=640, hop_length=HOP, n_mels=32, fmax=f_max)
    values = librosa.feature.mfcc(S=librosa.power_to_db(mel), n_mfcc=17)[1:].T / np.sqrt(32)
    return values, mel.sum(0) > 1e-3 * mel.sum(0).max()


def read_tasks(test_data):
    """Each task's waves to fit on, its pairs of source and target, and the top of its band."""

    def load(pattern):
        return [audio.load(path, RATE)[0] for path in sorted(test_data.glob(pattern))]

    def rebuild(waves, fitted):
        return waves[:fitted], [(wave, wave) for wave in waves[fitted:]], 8000

    def convert(source, target):
        pairs = zip(load(f"digits/**/?_{source}_1[01].flac"), load(f"digits/**/?_{target}_1[01].flac"), strict=True)
        return load(f"digits/**/?_{target}_2?.flac"), list(pairs), 3800

    return {
        "English": rebuild(load("ljspeech/wavs/LJ001-000*"), 7),
        "Mandarin": rebuild(load("mandarin/aishell1/**/*.flac")[:13], 10),
        "song": rebuild(load("singing/vocadito/*.flac")[0].chunk(4)[:3], 2),
        "jackson to theo": convert("jackson", "theo"),
        "theo to jackson": convert("theo", "jackson"),
    }


def distortion(made, target, f_max, *, aligned):
    real, loud = cepstra(target, f_max)
    path = np.arange(len(real)).repeat(2).reshape(-1, 2) if aligned else librosa.sequence.dtw(made.T, real.T)[1]
    return np.linalg.norm(made[path[:, 0]] - real[path[:, 1]], axis=1)[loud[path[:, 1]]].mean()


@torch.no_grad()
def measure(layers, fitted, pairs, f_max):
    """The distortion with each layer."""

    def encode(wave):
        return functional.layer_norm(x := torch.cat(layers(wave))[:, : len(wave) // HOP + 1], x.shape[-1:]).numpy()

    targets, loud = map(np.concatenate, zip(*(cepstra(wave, f_max) for wave in fitted), strict=True))
    sources = [encode(source) for source, _ in pairs]
    for number, frames in enumerate(np.concatenate([encode(wave) for wave in fitted], 1)):
        ridge = RidgeCV([100, 300, 1000]).fit(frames[loud], targets[loud])
        yield np.mean(
            [
                distortion(ridge.predict(each[number]), target, f_max, aligned=source is target)
                for each, (source, target) in zip(sources, pairs, strict=True)
            ]
        )


if __name__ == "__main__":
    tasks = read_tasks(require_test_data())
    encoders = {
        "the mean": lambda name: lambda wave: [torch.zeros(1, len(wave) // HOP + 1, 1)],
        "facebook/wav2vec2-base-960h": wav2vec2_layers,
        "openai/whisper-base": whisper_layers,
    }
    print("layer", *tasks, sep=" | ")
    for name, build in encoders.items():
        layers, start = build(name), time.process_time()
        columns = [list(measure(layers, *task)) for task in tasks.values()]
        print(f"{name}, {time.process_time() - start:.0f} CPU seconds")
        for number, row in enumerate(zip(*columns, strict=True), 1):
            print(number, *(f"{value:.2f}" for value in row), sep=" | ", flush=True)
