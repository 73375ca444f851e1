"""Logged values in the record, in media and in TensorBoard; and progress."""

import math
import os
import re
import subprocess
import sys
import threading
import time
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
from harness import bits, noisy_loader, posix_only, python, rows, train
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dalsegno as ds
from dalsegno.journal import console, journal, png, sinks


def test_kinds_of_value(folder):
    with ds.Run(folder) as run:
        for _ in run.steps(until=1):
            tensor = torch.ones((), requires_grad=True).bfloat16() * 2
            run.log({"t": tensor, "n": np.float32(0.5), "b": True, "g": {"i": 3, "x": {"y": -math.inf}}, "text": "nan"})
            run.log({"nan": torch.tensor(math.nan)})
            tensor += 1
    (row,) = rows(folder)
    expected = {
        "t": 2,
        "n": 0.5,
        "b": 1,
        "g/i": 3,
        "g/x/y": "-inf",
        "text": {"type": "text", "text": "nan"},
        "nan": "nan",
    }
    assert expected.items() <= row.items()
    history = ds.history(folder)
    assert history["g/x/y"] == {1: -math.inf} and math.isnan(history["nan"][1]) and "text" not in history


@pytest.mark.parametrize(
    ("values", "message"),
    [({"step": 1}, "own step"), ({"a": torch.zeros(3)}, r"shape \[3\]"), ({"a": None}, "NoneType"), (0.5, "a mapping")],
)
def test_what_cannot_be_logged_is_named(folder, values, message):
    with ds.Run(folder) as run, pytest.raises(ds.ConfigError, match=message):
        run.log(values)


def test_media_is_captured_when_logged_and_stays_in_the_run(folder):
    wave, names = torch.tensor([[0.5, 2, 0], [-2, 0, 0]]), ["../../x", "a/b", "a_b", "A_b", "con"]
    with ds.Run(folder) as run:
        run.log({name: ds.Audio(wave, 8000) for name in names})
        run.log({"spec": ds.Spectrogram(torch.arange(12.0).view(1, 4, 3), target=torch.arange(20.0).view(4, 5))})
        wave.zero_()
    (row,) = rows(folder)
    assert len({row[name]["path"].lower() for name in names}) == 5
    assert os.listdir(folder.parent) == [folder.name]
    samples, rate = soundfile.read(folder / row["../../x"]["path"], dtype="int16")
    assert (samples.T.tolist(), rate) == ([[16384, 32767, 0], [-32768, 0, 0]], 8000)
    picture = np.array(Image.open(folder / row["spec"]["path"]))
    assert picture.shape == (16, 5) and row["spec"]["range"] == [0, 19]
    assert (picture[3, 0], picture[0, 4]) == (0, 254)  # The target is on top, with its low bins at the bottom.


def test_every_view_has_each_step_once_after_crashes(folder):
    def media(run, _):
        run.log({"sound": ds.Audio(torch.zeros(80), 8000), "picture": ds.Spectrogram(torch.eye(3)), "note": "hi"})

    for crash_at in (3, 7, 11):
        train(folder, crash_at=crash_at, each=media)
    train(folder, 10, each=media)
    events = EventAccumulator(
        str(folder / "tensorboard"), dict.fromkeys(("scalars", "images", "audio", "tensors"), 0)
    ).Reload()
    assert {event.step: event.value for event in events.Scalars("loss")} == ds.history(folder)["loss"]
    for found in (events.Scalars("loss"), events.Audio("sound"), events.Images("picture")):
        assert [event.step for event in found] == list(range(1, 11))
    assert len(list(folder.glob("media/*/*"))) == 20


def test_sinks_get_rows_and_a_failing_one_warns_once(folder):
    class Recording(list):
        def start(self, folder, config, step):
            self.append(step)

        def write(self, row):
            self.append((row["step"], "loss" in row))

        def close(self):
            self.append("closed")

    class Failing(Recording):
        def write(self, row):
            raise RuntimeError("no network")

    train(folder, 4)
    with pytest.warns(UserWarning, match="Failing failed.*no network") as caught:
        train(folder, 6, sinks=[Failing(), sink := Recording()])
    assert len(caught) == 1
    assert sink == [5, (5, True), (6, True), "closed"]


def test_the_eta_waits_for_a_twentieth_of_a_short_run(folder, capsys, monkeypatch):
    monkeypatch.setattr(console, "_LINE_SECONDS", 0)
    with ds.Run(folder) as run:
        for _ in run.steps(until=100):
            if run.step in (3, 10):
                time.sleep(1.1)  # Progress is drawn only so often.
    shown = {int(step): "ETA" in rest for step, rest in re.findall(r"step (\d+)/100(.*)", capsys.readouterr().err)}
    assert not shown[3] and shown[10]


def test_progress_shows_the_losses_of_the_current_phase(folder, capsys, monkeypatch):
    monkeypatch.setattr(console, "_LINE_SECONDS", 0)
    with ds.Run(folder) as run:
        for _ in run.steps(range(50), until=50):
            run.log({"a": 1, "b": 2} if run.step <= 5 else {"c": 3})
            if run.step == 40:
                run.save()  # So the journal's thread has seen the rows so far.
            if run.step == 49:
                time.sleep(0.5)
    assert capsys.readouterr().err.rpartition("ETA")[2].split()[1:5] == ["c", "3", "a", "1"]


def test_redirected_progress_is_lines_with_an_eta_that_leaves_out_the_start(folder, capsys, monkeypatch):
    now = 0.0

    def batches():
        nonlocal now
        now += 600  # The workers start.
        while True:
            now += 30
            yield None

    monkeypatch.setattr(console, "time", SimpleNamespace(monotonic=lambda: now, strftime=time.strftime))
    with ds.Run(folder) as run:
        list(run.steps(batches(), until=3))
    assert capsys.readouterr().err.splitlines() == [
        "step 1/3",
        "step 2/3  30.0 s/step  ETA 0:00:30",
        "step 3/3  30.0 s/step  ETA 0:00:00",
    ]


@posix_only
def test_a_terminal_gets_a_bar(folder):
    import pty

    script = "import dalsegno, sys, time\nwith dalsegno.Run(sys.argv[1]) as run:\n  for _ in run.steps(until=9): time.sleep(0.05)"
    ours, theirs = pty.openpty()
    subprocess.run(
        [sys.executable, "-c", script, folder], stderr=theirs, check=True, env=os.environ | {"TERM": "xterm"}
    )
    screen = os.read(ours, 2**16).decode()
    os.close(ours), os.close(theirs)
    assert "━" in screen and "ETA" in screen


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_every_kind_from_any_dtype_with_gradients(folder, dtype, device):
    def made(*shape):
        return torch.full(shape, 0.5, dtype=dtype, device=device, requires_grad=True) * 1

    with ds.Run(folder) as run:
        state, number = torch.get_rng_state(), made()
        run.log(
            {"number": number, "stereo": ds.Audio(made(50, 2), 8000), "spec": ds.Spectrogram(made(4, 9), made(4, 5))}
        )
        run.log(
            {
                "attention": ds.Alignment(made(1, 6, 2)),
                "one": ds.Image(made(3, 5, 7)),
                "batch": ds.Image(made(4, 1, 5, 7)),
            }
        )
        number += 1
        assert torch.equal(state, torch.get_rng_state())
    (row,) = rows(folder)
    assert (row["number"], row["attention/focus"], row["stereo"]["channels"], row["stereo"]["frames"]) == (
        0.5,
        0.5,
        2,
        50,
    )
    images = [Image.open(folder / row[name]["path"]) for name in ("spec", "attention", "one", "batch")]
    assert [picture.size for picture in images] == [(9, 16), (564, 240), (7, 5), (16, 12)]
    assert images[2].getpixel((0, 0)) == (128, 128, 128)


def test_integer_audio_and_images_are_scaled(folder):
    with ds.Run(folder) as run:
        run.log({"a": ds.Audio(np.int16([16384, -32768]), 8000), "i": ds.Image(np.full((5, 6, 3), 200, np.uint8))})
    (row,) = rows(folder)
    assert soundfile.read(folder / row["a"]["path"])[0].tolist() == [0.5, -1]
    assert Image.open(folder / row["i"]["path"]).getpixel((5, 4)) == (200, 200, 200)


def test_a_slow_or_failing_renderer_holds_nothing_up(folder, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(journal, "_BACKLOG_BYTES", 100)
    monkeypatch.setattr(png, "spectrogram", lambda *_: (released.wait(60), 1 / 0))
    with pytest.warns(UserWarning) as caught, ds.Run(folder) as run:
        for step in run.steps(until=20):
            run.log({"spec": ds.Spectrogram(torch.eye(4)), "x": step})
            if step == 19:
                released.set()
    assert sorted(str(each.message)[:26] for each in caught) == [
        "'spec' could not be stored",
        "Media comes faster than it",
    ]
    assert len(ds.history(folder)["x"]) == 20


def test_a_stuck_sink_delays_no_step_and_no_checkpoint(folder, monkeypatch):
    class Stuck:
        start = close = lambda *_: None
        write = lambda *_: released.wait(60)  # noqa: E731

    released = threading.Event()
    monkeypatch.setattr(sinks, "_BACKLOG", 3)
    with pytest.warns(UserWarning, match="Stuck cannot keep up") as caught:
        train(folder, sinks=[Stuck()], after=lambda _: (ds.load(folder, 12), released.set()))
    assert len(caught) == 1
    with pytest.raises(ds.ConfigError, match="A sink is an object with"):
        ds.Run(folder, sinks=[print])


def test_past_its_budget_media_is_thinned_evenly_in_every_view(folder):
    def size():
        return sum(
            path.stat().st_size
            for part in ("media", "tensorboard")
            for path in (folder / part).rglob("*")
            if path.is_file()
        )

    def each(run, _):
        run.log({"a": ds.Audio(torch.rand(10_000), 8000), "b": ds.Spectrogram(torch.rand(100, 100))})

    for until in (50, 150, 400):
        train(folder, until, each=each, media_budget="2MB", save_every=None)
        assert 6e5 < size() < 2e6 + 60 * until + 10_000
    steps = sorted(int(path.stem) for path in folder.glob("media/a/*.wav"))
    assert (steps[0], steps[-1]) == (1, 400) and max(np.diff(steps)) <= 32
    events = EventAccumulator(str(folder / "tensorboard"), dict.fromkeys(("scalars", "images", "audio"), 0)).Reload()
    assert [event.step for event in events.Audio("a")] == [event.step for event in events.Images("b")] == steps
    assert [event.step for event in events.Scalars("loss")] == list(range(1, 401))


def test_the_budget_holds_when_every_sample_has_its_own_name(folder):
    train(
        folder,
        60,
        each=lambda run, _: run.log({f"a{run.step}": ds.Audio(torch.rand(5000), 8000)}),
        media_budget=200_000,
    )
    assert 3 < len(list(folder.glob("media/*"))) <= 10 and (folder / "media/a60").exists()


def test_pace_is_logged_unasked(folder):
    train(folder, loader=lambda: noisy_loader(collate_fn=lambda items: (time.sleep(0.02), torch.stack(items))[1]))
    history = ds.history(folder)
    assert list(history["perf/step_seconds"]) == [10, 12]
    assert history["perf/step_seconds"][10] > 0.02 and history["perf/memory_mib"][10] > 50
    assert 0.2 < history["perf/data_wait"][10] < 1
    assert history["perf/items_per_second"][10] * history["perf/step_seconds"][10] == pytest.approx(3.8, rel=0.01)


def test_memory_does_not_grow_with_the_steps(folder):
    marks = []
    tracemalloc.start()
    try:
        with ds.Run(folder, save_every=2000, keep=ds.Keep(last=1)) as run:
            for step in run.steps(until=12_100):
                run.log({"a": step / 3, "b": {"c": 1.5}})
                if step % 4000 == 1 and step > 1:
                    run._coordinator.writer.wait()
                    marks.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert marks[-1] - marks[0] < 8000 * 8  # Less than a pointer for each step.


def test_info_and_the_logging_module_reach_each_other_once(folder, preloaded):
    script = """if True:
        import logging, sys, dalsegno as ds
        with ds.Run(sys.argv[1]) as run:
            logging.basicConfig(level=logging.INFO, handlers=[logging.StreamHandler(), logging.FileHandler(sys.argv[2])])
            run.info("ours 100%")
            logging.getLogger("mine").info("theirs %d", 5)
            logging.debug("hidden")
        logging.info("after")
    """
    errors = python("-c", script, folder, own := folder.parent / "own.log").stderr
    for text in (errors, own.read_text(), (folder / "log.txt").read_text()):
        assert [text.count(words) for words in ("ours 100%", "theirs 5", "hidden")] == [1, 1, 0]
    assert "after" not in (folder / "log.txt").read_text()


def test_the_log_rotates(folder, monkeypatch):
    monkeypatch.setattr(console, "_MAX_BYTES", 1000)
    with ds.Run(folder) as run:
        for number in range(205):
            run.info(f"line {number:03d}")
    lines = "".join((folder / name).read_text() for name in ("log.2.txt", "log.1.txt", "log.txt")).splitlines()
    assert 70 < len(lines) < 110 and [int(line[-3:]) for line in lines] == list(range(205 - len(lines), 205))


def test_weights_and_biases_gets_each_step_once_and_changes_no_bit(folder, tmp_path, monkeypatch):
    for name, value in {
        "MODE": "offline",
        "ERROR_REPORTING": "false",
        "CACHE_DIR": tmp_path,
        "CONFIG_DIR": tmp_path,
        "DATA_DIR": tmp_path,
    }.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    import wandb
    from wandb.proto.wandb_internal_pb2 import Record

    def each(run, _):
        run.log({"sound": ds.Audio(torch.zeros(80), 8000), "picture": ds.Image(torch.eye(5))} if run.step == 3 else {})

    for crash_at in (6, None):
        train(folder, each=each, crash_at=crash_at, config={"lr": 1}, sinks=[ds.WandB(project="test")])
    wandb.teardown()
    logged, names = [], set()
    for path in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        names.add(path.name)
        data, place = path.read_bytes(), 7  # A LevelDB log: after its header, records with a checksum, length and type.
        while place + 7 <= len(data):
            size = int.from_bytes(data[place + 4 : place + 6], "little")
            record, place = Record.FromString(data[place + 7 : place + 7 + size]), place + 7 + size
            if values := {"/".join(item.nested_key) or item.key: item.value_json for item in record.history.item}:
                logged.append((int(values["_step"]), float(values["loss"])))
    assert len(names) == 1 and logged == list(ds.history(folder)["loss"].items())
    assert {path.suffix for path in folder.glob("wandb/*/files/media/*/*")} == {".wav", ".png"}
    train(tmp_path / "plain")
    assert bits(folder) == bits(tmp_path / "plain")
