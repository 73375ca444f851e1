"""What `check` and `prepare` do, as one would write it with librosa: with_librosa.py SOURCE [OUT]"""

import hashlib
import sys
from pathlib import Path

import librosa
import numpy as np
import soundfile


def check(path):
    wave, rate = librosa.load(path, sr=None, mono=False)
    power = np.abs(librosa.stft(wave, n_fft=512, hop_length=512)) ** 2
    return {
        "seconds": wave.shape[-1] / rate,
        "finite": np.isfinite(wave).all(),
        "clipped": np.mean(np.abs(wave) > 0.999),
        "offset": wave.mean(),
        "levels": np.percentile(librosa.feature.rms(y=wave, frame_length=220, hop_length=220), [50, 100]),
        "spectrum": power.mean(-1).max(),
        "digest": hashlib.md5(wave.tobytes()).hexdigest(),
    }


def prepare(path, out, rate=16000):
    import pyloudnorm

    wave, _ = librosa.load(path, sr=rate)
    wave, _ = librosa.effects.trim(wave - wave.mean(), top_db=40)
    wave = pyloudnorm.normalize.loudness(wave, pyloudnorm.Meter(rate).integrated_loudness(wave), -23)
    out.mkdir(exist_ok=True)
    soundfile.write(out / path.name, wave, rate, "PCM_16")
    return {"seconds": len(wave) / rate, "digest": hashlib.md5(wave.tobytes()).hexdigest()}


if __name__ == "__main__":
    for path in sorted(Path(sys.argv[1]).glob("*.wav")):
        print(path, prepare(path, Path(sys.argv[2])) if sys.argv[2:] else check(path))
