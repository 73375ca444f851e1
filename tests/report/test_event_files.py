"""Other programs' TensorBoard event files."""

import io
import json
import shutil
import time

import lightning
import pytest
import soundfile
import torch
import transformers
from harness import report_data, train
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter

import dalsegno as ds
from dalsegno.journal import event_files
from dalsegno.journal.event_reader import EventReader
from dalsegno.tools.find_runs import RunFinder


def read_run(folder):
    (run,) = RunFinder([folder]).find()
    run.update()
    return run


def scalars_of(run):
    pairs = {name: (each.buckets.first_step, each.buckets.mean) for name, each in run.history.series.items()}
    return {name: dict(zip(steps.tolist(), values.tolist(), strict=True)) for name, (steps, values) in pairs.items()}


def read_with_tensorboard(folder):
    board = EventAccumulator(str(folder), {"scalars": 0, "audio": 0, "images": 0}).Reload()
    return board, {tag: {each.step: each.value for each in board.Scalars(tag)} for tag in board.Tags()["scalars"]}


class Model(lightning.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        self.log("train_loss", loss := self.layer(batch).square().mean())
        return loss

    def validation_step(self, batch):
        self.log("val_loss", self.layer(batch).square().mean())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.lr)


@pytest.mark.filterwarnings("ignore")
def test_lightning_gives_tensorboards_values_and_its_resume_is_one_run(folder, cli):
    def fit(epochs, lr=0.02, **options):
        trainer = lightning.Trainer(
            default_root_dir=folder, max_epochs=epochs, log_every_n_steps=2, enable_progress_bar=False
        )
        trainer.fit(Model(lr), *(DataLoader(torch.ones(8, 1)) for _ in range(2)), **options)
        return trainer.checkpoint_callback.best_model_path

    fit(6, ckpt_path=fit(3))
    first, second = (read_with_tensorboard(folder / f"lightning_logs/version_{n}")[1] for n in range(2))
    run = read_run(folder)
    assert scalars_of(run) == {tag: first[tag] | second[tag] for tag in ("train_loss", "val_loss", "epoch")}
    assert (run.config, run.history.restarts) == ({"lr": 0.02}, [23])
    said = cli("inspect", folder)[1]
    assert all(text in said for text in ("Still improving", "joins version_0, version_1", "epoch=5-step=48.ckpt"))
    fit(2, lr=0.01)
    listed = json.loads(cli("runs", folder, "--json")[1])
    assert [(row["run"], row["step"], row["config"]) for row in listed] == [
        ("version_0", 47, {"lr": 0.02}),
        ("version_2", 15, {"lr": 0.01}),
    ]


@pytest.mark.filterwarnings("ignore")
def test_the_hugging_face_trainer(folder):
    config = transformers.GPT2Config(vocab_size=8, n_embd=4, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0)
    data = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 8
    options = {"max_steps": 8, "logging_steps": 1, "eval_strategy": "steps", "eval_steps": 2, "learning_rate": 0.01}
    arguments = transformers.TrainingArguments(str(folder), report_to="tensorboard", disable_tqdm=True, **options)
    transformers.Trainer(transformers.GPT2LMHeadModel(config), arguments, train_dataset=data, eval_dataset=data).train()
    run = read_run(folder)
    assert scalars_of(run) == read_with_tensorboard(run.path)[1] and run.find_score().name == "eval/loss"
    assert (run.config["learning_rate"], run.config["model.n_embd"], run.history.samples) == (0.01, 4, {})


def write_like_vits(folder, steps, level, **options):
    with SummaryWriter(str(folder), **options) as writer, SummaryWriter(str(folder / "eval"), **options) as second:
        for step in steps:
            writer.add_scalar("loss/g/mel", level + 1 / (step + 1), step)
            writer.add_scalar("loss/d/total", level, step)
            if step % 10 == 0:
                writer.add_histogram("weights", torch.rand(9), step)
                second.add_audio("gen/audio", torch.full((800,), level / 10), step, 8000)
                second.add_audio("gt/audio", torch.zeros(800), step, 8000)
                second.add_image("gen/mel", torch.rand(3, 8, 8), step)


@pytest.mark.parametrize("purge", [True, False])
def test_a_restart_with_audio_gives_what_tensorboard_gives(folder, tmp_path, cli, browser, purge):
    for place, options in ((tmp_path / "marked", {"purge_step": 20}), (folder, {"purge_step": 20} if purge else {})):
        write_like_vits(place, range(45), 1)
        time.sleep(1)  # TensorBoard takes the files in the order of their names, which begin with the second.
        write_like_vits(place, range(20, 35), 2, **options)
    run, board = read_run(folder), read_with_tensorboard(tmp_path / "marked/eval")[0]
    assert scalars_of(run) == read_with_tensorboard(tmp_path / "marked")[1] and run.history.restarts == [19]
    heard = {step: run.reader.read_media(entry) for step, entry in run.history.samples["eval/gen/audio"].items()}
    assert heard == {each.step: each.encoded_audio_string for each in board.Audio("gen/audio")}
    assert list(heard) == [0, 10, 20, 30] and soundfile.read(io.BytesIO(heard[20]))[0][0] == pytest.approx(
        0.2, abs=1e-3
    )
    assert cli("report", folder)[0] == 0
    page = browser(folder / "report.html")
    page.wait_for_function(
        "() => [...document.querySelectorAll('audio')].filter(each => each.duration === 0.1).length === 2"
    )
    assert (
        page.locator(".row").count() == 1
        and page.locator("figure.image img").evaluate("image => image.naturalWidth") == 8
    )
    assert "not shown here: histograms" in page.locator("#runs").inner_text()


def test_our_own_event_files_and_the_newer_style_of_scalars(folder, tmp_path):
    for crash_at in (7, None):
        train(folder, crash_at=crash_at)
    assert scalars_of(read_run(folder / "tensorboard"))["loss"] == pytest.approx(ds.history(folder)["loss"])
    with SummaryWriter(str(tmp_path / "new")) as writer:
        writer.add_scalar("a", 0.5, 1, new_style=True)
        writer.add_scalar("a", 0.1, 2, new_style=True, double_precision=True)
        writer.add_text("<b>", "好", 2)
    run = read_run(tmp_path / "new")
    assert scalars_of(run) == {"a": {1: 0.5, 2: 0.1}} and run.history.samples["<b>"][2]["text"] == "好"


@pytest.fixture(scope="module")
def one_file(tmp_path_factory):
    with SummaryWriter(str(folder := tmp_path_factory.mktemp("events"))) as writer:
        for step in range(1, 21):
            writer.add_scalar("loss", step, step)
    (path,) = folder.iterdir()
    return path.read_bytes(), [record.end for record in event_files.read_records(path)][1:]


def values_in(reader):
    reader.update()
    return reader.history().series["loss"].buckets.mean.tolist() if reader.history().series else []


@given(share=st.floats(0, 1))
def test_a_torn_last_record_is_harmless_and_is_read_once_it_is_whole(one_file, tmp_path_factory, share):
    (data, ends), path = one_file, tmp_path_factory.mktemp("torn") / "events.out.tfevents.1"
    path.write_bytes(data[: (cut := int(share * len(data)))])
    reader = EventReader({path: ""})
    assert values_in(reader) == [step for step, end in enumerate(ends, 1) if end <= cut] and not reader.history().notes
    path.write_bytes(data)
    assert values_in(reader) == list(range(1, 21))


@given(share=st.floats(0, 0.999), bit=st.integers(0, 7))
def test_damage_is_named_and_gives_no_wrong_value(one_file, tmp_path_factory, share, bit):
    data, path = bytearray(one_file[0]), tmp_path_factory.mktemp("damaged") / "events.out.tfevents.1"
    data[int(share * len(data))] ^= 1 << bit
    path.write_bytes(data)
    reader = EventReader({path: ""})
    assert set(values_in(reader)) <= set(range(1, 21)) and "damaged" in reader.history().notes[0]


def test_a_folder_of_our_runs_and_theirs(tmp_path, cli):
    train(tmp_path / "all/ours", 2)
    write_like_vits(tmp_path / "all/deep/theirs", range(12), 1)
    shutil.copytree(tmp_path / "all/deep", tmp_path / "all/.hidden")
    assert cli("report", tmp_path / "all")[0] == 0
    runs = json.loads(report_data(tmp_path / "all/report.html"))["runs"]
    assert [(run["name"], run["main"]) for run in runs] == [("ours", "loss"), ("deep/theirs", "loss/g/mel")]
    assert "use dalsegno runs" in cli("inspect", tmp_path / "all")[2]
    summary = json.loads(cli("inspect", tmp_path / "all/deep/theirs", "--json")[1])
    assert (summary["step"], summary["state"], summary["verdicts"][0]["kind"]) == (11, "active", "improving")
