"""Reading and writing recordings, and the mel transform with its inverse."""

from typing import TYPE_CHECKING

from dalsegno import lazy

__all__ = ["Mel", "MelTransform", "griffin_lim", "load", "save"]

if TYPE_CHECKING:
    from dalsegno.audio.inversion import griffin_lim
    from dalsegno.audio.io import load, save
    from dalsegno.audio.mel import Mel, MelTransform
else:
    _HOMES = {"Mel": "mel", "MelTransform": "mel", "griffin_lim": "inversion", "load": "io", "save": "io"}
    __getattr__, __dir__ = lazy.attributes(__name__, _HOMES)
