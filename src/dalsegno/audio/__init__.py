"""Reading and writing recordings, the mel transform with its inverse, pitch and loudness."""

from typing import TYPE_CHECKING

from dalsegno import lazy

__all__ = ["Mel", "MelTransform", "griffin_lim", "load", "loudness", "pitch", "save"]

if TYPE_CHECKING:
    from dalsegno.audio.inversion import griffin_lim
    from dalsegno.audio.io import load, save
    from dalsegno.audio.levels import loudness
    from dalsegno.audio.mel import Mel, MelTransform
    from dalsegno.audio.periodicity import pitch
else:
    _HOMES = {
        "Mel": "mel",
        "MelTransform": "mel",
        "griffin_lim": "inversion",
        "load": "io",
        "loudness": "levels",
        "pitch": "periodicity",
        "save": "io",
    }
    __getattr__, __dir__ = lazy.attributes(__name__, _HOMES)
