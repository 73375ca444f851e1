"""Reading and writing recordings, the mel transform with its inverse, pitch and loudness."""

from typing import TYPE_CHECKING

from dalsegno import lazy

__all__ = ["Mel", "MelTransform", "PitchTrack", "griffin_lim", "load", "loudness", "pitch", "save"]

if TYPE_CHECKING:
    from dalsegno.audio.f0 import PitchTrack, pitch
    from dalsegno.audio.frame_loudness import loudness
    from dalsegno.audio.io import load, save
    from dalsegno.audio.mel import Mel, MelTransform
    from dalsegno.audio.mel_inverse import griffin_lim
else:
    _HOMES = {
        "Mel": "mel",
        "MelTransform": "mel",
        "PitchTrack": "f0",
        "griffin_lim": "mel_inverse",
        "load": "io",
        "loudness": "frame_loudness",
        "pitch": "f0",
        "save": "io",
    }
    __getattr__, __dir__ = lazy.lazy_attributes(__name__, _HOMES)
