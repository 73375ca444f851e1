import importlib

import numpy as np
import pytest
from harness import ROOT

import dalsegno as ds
from dalsegno.data import synthetic


@pytest.fixture(scope="session")
def vocos_reference():
    """The module of the benchmarks that runs the `vocos` package."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "benchmarks/papers")
        return importlib.import_module("vocos_reference")


@pytest.fixture(scope="session")
def recordings(tmp_path_factory):
    """Three short clips, so that a run of a few steps costs little."""
    folder = tmp_path_factory.mktemp("recordings")
    for number in range(3):
        wave = synthetic.synthesize_utterance(np.random.RandomState(number))[1]
        ds.audio.save(folder / f"{number}.wav", wave[:20_000], 22050)
    return folder
