"""What only a GPU can show, for the saver and for every recipe."""

import pytest
import torch
from harness import assert_same_run

import dalsegno as ds
from dalsegno.recipes.api import registry
from dalsegno.recipes.engine import configure, training

pytestmark = pytest.mark.gpu
DEVICE = "cuda"


def test_a_save_has_the_work_of_every_stream_and_none_of_the_next_step(folder):
    state, stream = {"sum": torch.zeros(2**24, device=DEVICE)}, torch.cuda.Stream()
    torch.cuda.synchronize()
    with ds.Run(folder, save_every=1) as run, torch.cuda.stream(stream):
        run.track(state=state)
        for _ in run.steps(until=4):
            for _ in range(200):
                state["sum"] += 1
    assert [ds.load(folder, step)["state"]["sum"].unique().item() for step in range(1, 5)] == [200, 400, 600, 800]


@pytest.mark.parametrize("name", registry.recipe_names())
def test_every_recipe_resumes_exactly(name, folder, tmp_path):
    for out, steps in ((folder, 3), (folder, 6), (tmp_path / "unbroken", 6)):
        keys = [f"device={DEVICE}", "deterministic=true", f"steps={steps}", "validate_every=3"]
        training.train_config(configure.build_config(name, None, keys, preset="tiny"), out)
    assert_same_run(folder, tmp_path / "unbroken")
