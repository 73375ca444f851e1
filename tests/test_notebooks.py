"""Training in a real Jupyter kernel, which all these tests share."""

import base64
import io
import json
import re

import nbformat
import pytest
import soundfile
import torch
from harness import ROOT
from kernel import start_kernel
from PIL import Image

import dalsegno as ds
from dalsegno.data import synthetic

MARKUP = "<img src=x onerror=alert(1)>\"'</iframe>"
SETUP = f"""
import os, time, torch, dalsegno as ds
from torch.utils.data import DataLoader
NAME = {MARKUP!r}
"""
LOOP = """
with ds.Run({folder!r}, save_every=None, **{options}) as run:
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.Adam(model.parameters())
    run.track(model=model, optimizer=optimizer)
    for batch in run.steps(DataLoader(torch.randn(20, 4), 2, shuffle=True, num_workers={workers}), until=12):
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        run.log({{NAME: loss, "sound": ds.Audio(batch.flatten().repeat(100) / 4, 8000)}})
        if run.step in {slow}:
            time.sleep(0.3)
        if run.step == {pause}:
            print("waiting", flush=True)
            while not os.path.exists("pressed"):
                time.sleep(0.01)
    print("after the loop")
print("after the run")
"""
# Commands run in the kernel's own process, which spares each the import of torch. Two have tests of their own.
AS_IN_COLAB = """
import shlex, sys, types
from dalsegno import cli
sys.modules["google.colab"] = types.SimpleNamespace(drive=types.SimpleNamespace(mount=print))
get_ipython().register_magic_function(print, magic_name="pip")

def system(line):
    program, *words = shlex.split(get_ipython().var_expand(line, depth=1))
    if words[0] == "doctor":
        cli._application().parse_args(words, exit_on_error=False)
        return
    try:
        cli.main(words)
    except SystemExit as exit:
        assert (program, exit.code) == ("dalsegno", 0), line

get_ipython().system = system
"""


def loop(folder, *, pause=None, workers=0, slow=(), **options):
    return LOOP.format(folder=folder, pause=pause, workers=workers, slow=slow, options=options)


@pytest.fixture(scope="module")
def kernel(tmp_path_factory, judge_hidden):
    with start_kernel(tmp_path_factory.mktemp("notebook")) as started:
        started.run(SETUP)
        yield started


@pytest.fixture(scope="module")
def unbroken(kernel):
    return kernel.run(loop("whole", slow=(3, 6, 9)))


def assert_ended_quietly(cell):
    assert cell.status == "error"  # It is what keeps queued cells from running.
    assert cell.error["traceback"] == ["Training has not finished, so the code after it was not run."]
    assert not re.search("SystemExit|Warning|Ctrl-|after the loop|after the run", cell.printed)


def test_one_bar_follows_the_loop_and_names_stay_text(unbroken):
    (bar,) = unbroken.shown
    assert '<progress value="12" max="12"' in bar["text/html"] and bar["text/plain"] == "step 12/12"
    assert unbroken.updates[0] == "step 0/12" and any("ETA" in each and MARKUP in each for each in unbroken.updates)
    assert unbroken.printed == "after the loop\nafter the run\n"


def test_the_stop_button_saves_and_the_same_cell_resumes_exactly(kernel, unbroken):
    code, pressed = loop("my run 实验", pause=5, workers=1), kernel.folder / "pressed"
    stopped, queued = kernel.stop_when(code, lambda cell: "waiting" in cell.printed, pressed.touch)
    assert_ended_quietly(stopped)
    assert (queued.status, queued.printed) == ("aborted", "")
    assert "Saved step 5 " in stopped.printed and stopped.shown[0]["text/plain"] == "step 5/12"
    resumed = kernel.run(code)
    assert "after step 5" in resumed.printed and "after the run" in resumed.printed
    assert resumed.updates[0] == "step 5/12"
    torch.testing.assert_close(
        *(ds.load(kernel.folder / name)["model"] for name in ("my run 实验", "whole")), rtol=0, atol=0
    )


def test_a_time_limit_ends_the_cell_in_the_same_way(kernel):
    assert_ended_quietly(kernel.finish(kernel.client.execute(loop("limited", time_limit=0), stop_on_error=False)))
    assert ds.load(kernel.folder / "limited").step == 1


def test_a_long_task_has_a_bar_that_goes_away(kernel):
    cell = kernel.run(
        "from dalsegno.progress import track_progress\nfor _ in track_progress(range(2), 2, NAME): time.sleep(0.5)"
    )
    assert cell.updates[0].startswith(f"{MARKUP} 1/2") and cell.html() == ""


def test_media_show_as_players_and_pictures(kernel):
    cell = kernel.run("""
values = torch.linspace(0, 1, 600).reshape(20, 30)
display(ds.Audio(torch.tensor([0.5, float("nan")] * 4000, requires_grad=True), 16000), ds.Spectrogram(values, values))
display(ds.Alignment(values), ds.Image(values), ds.Histogram(values))
""")
    audio, *pictures = cell.shown
    wave, rate = soundfile.read(io.BytesIO(base64.b64decode(re.search('base64,(.*?)"', audio["text/html"])[1])))
    assert (len(wave), rate) == (8000, 16000) and wave[:2] == pytest.approx([0.5, 0], abs=1e-4)
    assert audio["text/plain"] == "0.50 s at 16,000 Hz; 4,000 values are not finite"
    sizes = [Image.open(io.BytesIO(base64.b64decode(each["image/png"]))).size for each in pictures]
    assert len(sizes) == 4 and (sizes[0], sizes[2]) == ((30, 64), (30, 20))


def test_an_open_run_shows_its_report_and_a_motion_plays(kernel, browser, tmp_path):
    cell = kernel.run("""
from dalsegno.notebook import ProgressBar
ProgressBar(2).update(1, NAME)
with ds.Run("open", {"note": NAME}) as run:
    assert "<iframe" in run._repr_html_()
    for step in run.steps(until=9):
        run.log({NAME: 1 / step, "sound": ds.Audio(torch.zeros(800), 8000)})
        if step == 8:
            display(run)
ds.Motion(torch.rand(40, 3, 3), 20, parents=[-1, 0, 1])
""")
    (tmp_path / "cell.html").write_text(f'<meta charset="utf-8">{cell.html()}', "utf-8")
    page = browser(tmp_path / "cell.html")  # It fails on a dialog, a request or a script's error.
    assert MARKUP in page.inner_text("body") and not page.locator("img").count()
    report, motion = page.frame_locator("iframe >> nth=0"), page.frame_locator("iframe >> nth=1")
    report.locator("#charts canvas").first.wait_for()
    assert MARKUP in report.locator("#charts").inner_text() and report.locator("#step-shown").inner_text() == "7"
    assert report.locator("audio").get_attribute("src").startswith("data:audio/flac")
    motion.locator("input").fill("30")
    assert motion.locator("output").inner_text() == "1.50 s"


def test_the_colab_notebook_makes_a_voice_after_a_stop(kernel):
    notebook = nbformat.read(ROOT / "examples/own_voice.ipynb", 4)
    nbformat.validate(notebook)
    clips = sorted(synthetic.write(kernel.folder / "my recordings").rglob("*.wav"))
    for extra in clips[4:]:
        extra.unlink()
        extra.with_suffix(".txt").unlink()
    settings = {"RECORDINGS": "my recordings", "RUN": "runs/my voice", "EXPORT": "me.onnx", "PRESET": "tiny"}
    settings |= {"BASE_VOICE": None, "TEXT": clips[0].with_suffix(".txt").read_text("utf-8")}
    kernel.run(AS_IN_COLAB)
    shown = ""
    for cell in notebook.cells:
        if "training" in cell.metadata.get("tags", ()):
            stopped, _ = kernel.stop_when(cell.source, lambda cell: "step 0/8" in cell.html())
            assert_ended_quietly(stopped)
            assert stopped.html().count("<progress") == stopped.html().count("<iframe") == 1
            assert (kernel.folder / "runs/my voice/report.html").exists()
            kernel.run("import gc\nassert not any(type(each).__name__ == 'TrainLoop' for each in gc.get_objects())")
        if cell.cell_type == "code":
            shown += kernel.run(cell.source).html()
        if "parameters" in cell.metadata.get("tags", ()):
            kernel.run(f"assert {set(settings)} < set(globals())\nglobals().update({settings})")
            kernel.run("OVERRIDES += ['steps=8', 'batch_size=2']")
    assert re.search(r'(?s)<progress value="8" max="8".*<iframe.*<audio', shown)
    launches = (kernel.folder / "runs/my voice/starts.jsonl").read_text("utf-8").splitlines()
    assert [json.loads(each)["outcome"] for each in launches] == ["interrupted by the stop button", "finished"]
    assert (kernel.folder / "me.onnx").exists() and (kernel.folder / "me.onnx.json").exists()
