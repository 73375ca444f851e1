"""Logging figures, histograms and tables; logging before the loop; and a script's own W&B run."""

import pytest
import torch
from harness import rows, train
from matplotlib.figure import Figure
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dalsegno as ds

TABLE = [{"text": "<b>a|b</b>\n你好", "wer": torch.tensor(0.25)}, {"text": "=1+1", "heard": "two"}]
CELLS = [["text", "wer", "heard"], ["<b>a|b</b>\n你好", "0.25", ""], ["=1+1", "", "two"]]


def log_all(run, _=None):
    figure = Figure(figsize=(2, 1), dpi=50, facecolor="red")
    values = torch.tensor([0, 1, 1, 4, float("nan")])
    run.log({"figure": figure, "weights": ds.Histogram(values, bins=4), "texts": TABLE, "same": ds.Histogram([1e30])})
    figure.set_facecolor("blue")
    values.zero_()


def test_they_reach_the_log_tensorboard_and_the_report(folder, cli, browser):
    train(folder, 1, each=log_all)
    row = rows(folder)[-1]
    with Image.open(folder / row["figure"]["path"]) as picture:
        assert picture.size == (100, 50) and picture.getpixel((9, 9))[:3] == (255, 0, 0)
    assert [row["weights"][key] for key in ("counts", "range", "non_finite")] == [[1, 2, 0, 1], [0, 4], 1]
    assert row["texts"]["cells"] == CELLS and sum(row["same"]["counts"]) == 1

    board = EventAccumulator(str(folder / "tensorboard")).Reload()
    histogram = board.Histograms("weights")[0].histogram_value
    assert (histogram.bucket, histogram.bucket_limit) == ([1, 2, 0, 1], [1, 2, 3, 4])
    assert b"| &#60;b&#62;a&#124;b" in board.Tensors("texts")[0].tensor_proto.string_val[0]

    assert cli("report", folder)[0] == 0
    page = browser(folder / "report.html")
    assert page.locator("blockquote td, blockquote th").all_text_contents() == [cell for row in CELLS for cell in row]
    assert page.locator("figure img").count() == 3


def test_a_large_table_is_refused(folder):
    with ds.Run(folder) as run, pytest.raises(ds.ConfigError, match="at most 1,000 cells"):
        run.log({"texts": [{"a": 1, "b": 2}] * 501})


def test_logging_again_and_again_before_the_loop_warns_once(folder):
    with ds.Run(folder) as run, pytest.warns(UserWarning, match="'train/loss' has been logged 3 times") as told:
        for number in range(10):
            run.log({f"once {number}": 1})
        for number in range(10):
            run.log({"train": {"loss": number}})
    assert len(told) == 1 and ds.history(folder)["train/loss"] == {0: 9}


class HParams:
    """It has a mapping's methods without being one, as the class of that name in VITS does."""

    def __init__(self, **values):
        vars(self).update({key: HParams(**each) if isinstance(each, dict) else each for key, each in values.items()})

    def keys(self):
        return vars(self).keys()

    def items(self):
        return vars(self).items()

    def __getitem__(self, key):
        return vars(self)[key]


def test_hparams_is_a_config(folder):
    train(folder, 4, config=HParams(train={"betas": [0.8, 0.99]}, name="a"))
    assert ds.load(folder).config.train.betas[1] == 0.99
    with pytest.raises(ds.ConfigError, match=r"train\.betas"):
        train(folder, config=HParams(train={"betas": [0.9, 0.99]}, name="a"))


@pytest.mark.parametrize("options", [{}, {"project": "another"}])
def test_the_scripts_own_wandb_run_stays_open(folder, tmp_path, monkeypatch, options):
    for name in ("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR", "ARTIFACT_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    import wandb

    def each(run, _):
        for _ in range(3):
            wandb.log({"mine": run.step})
        log_all(run)

    try:
        own = wandb.init(project="own", settings=wandb.Settings(console="off", silent=True))
        train(folder, 3, each=each, sinks=[ds.WandB(**options)])
        wandb.log({"afterwards": 1})
        assert wandb.run is own and own.summary["afterwards"] == 1
        assert own.summary.get("loss") == (None if options else ds.history(folder)["loss"][3])
        assert len(list(folder.glob("wandb/offline-run-*"))) == len(options)
    finally:
        wandb.teardown()
