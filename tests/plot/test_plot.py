"""`dalsegno.plot`."""

import gc
import weakref

import numpy as np
import pytest
import torch
from harness import python
from matplotlib.figure import Figure
from PIL import Image

import dalsegno as ds
from dalsegno import plot

CALLS = {
    "spectrogram": lambda x, **options: plot.spectrogram(x, **options),
    "comparison": lambda x, **options: plot.comparison(x[..., :7], x, **options),
    "panels": lambda x, **options: plot.panels([x], labels=["$\\oops$"], **options),
    "alignment": lambda x, **options: plot.alignment(x, tokens=list("abcdefgh$%"), **options),
    "probabilities": lambda x, **options: plot.probabilities([x, x[0, 0]], **options),
}


@pytest.mark.parametrize("name", plot.__all__)
def test_each_gives_a_figure_an_array_or_a_file_and_keeps_nothing(folder, name):
    values = torch.rand(1, 4, 10, requires_grad=True).bfloat16()
    figure, array = CALLS[name](values, title="a $ b $ c"), CALLS[name](values, title="a $ b $ c", to="array")
    assert isinstance(figure, Figure) and figure._repr_png_().startswith(b"\x89PNG")
    path = CALLS[name](values, title="a $ b $ c", to=folder / "图.png")
    assert array.dtype == np.uint8 and np.array_equal(array, np.array(Image.open(path).convert("RGB")))
    gone, figure = weakref.ref(figure), None
    gc.collect()
    assert gone() is None


def test_what_is_drawn():
    target, given = np.arange(12.0).reshape(3, 4), [np.zeros((2, 3, 5))]
    images = [axes.images[0] for axes in plot.comparison(target[:, :2] + 1, target).axes[:3]]
    assert [image.get_clim() for image in images] == [(0, 11)] * 3
    assert images[2].get_array().tolist() == [[1, 1]] * 3 and images[0].origin == "lower"
    assert plot.spectrogram(target, to="array").shape == (200, 1000, 3)
    labels = plot.probabilities(given).axes[0].get_yticklabels()
    assert [label.get_text() for label in labels] == [f"Frame {n}" for n in range(1, 7)] and given[0].shape == (2, 3, 5)


def test_mistakes():
    for call, message in [
        (lambda: plot.spectrogram(np.zeros((2, 3, 4))), r"x\[0\]"),
        (lambda: plot.comparison(np.zeros((3, 4)), np.zeros((4, 3))), "3 bins and the target 4"),
        (lambda: plot.spectrogram(np.eye(3), to="arary"), "'array'"),
    ]:
        with pytest.raises(ds.DataError, match=message):
            call()


def test_no_backend_is_chosen():
    script = "import sys, dalsegno as ds; ds.plot.spectrogram([[1, 2]], to='array'); print({'matplotlib.pyplot', 'torch'} & set(sys.modules))"
    assert python("-c", script).stdout.strip() == "set()"
