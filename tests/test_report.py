"""The report in a real browser, and the verdicts."""

import json
import math
import os
import time

import numpy as np
import pytest
import torch
from harness import contents, noisy_loader, python, train

import dalsegno as ds
from dalsegno.journal import series

EVIL = "</script><b>"
DRAWN = "() => [...document.querySelectorAll('.chart')].every(chart => chart.querySelector('.scatterlayer .trace'))"


def validate(run, _):
    if run.every(4):
        tone = torch.sin(torch.arange(2000 * run.step) / 5) / 2
        run.log(
            {
                "val": {
                    "error": abs(run.step - 8) + 1,
                    "sample": ds.Audio(tone, 8000),
                    "target": ds.Audio(tone[:4000], 8000),
                }
            }
        )
        run.log({"val/text": f"{EVIL} {run.step}", EVIL: 1, "../x": ds.Image(torch.eye(8)), "loss": {"a": 1, "b": -2}})


def make(folder, **options):
    for crash_at in (6, None):
        train(folder, each=validate, best=ds.lowest("val/error"), crash_at=crash_at, **options)


def chart(page, title):
    return page.locator(".card", has=page.get_by_role("heading", name=title, exact=True)).locator(".chart")


def test_charts_draw_audio_plays_and_the_keyboard_works_it_all(folder, cli, browser):
    make(folder, config={"note": EVIL})
    assert cli("report", folder)[1] == f"{folder / 'report.html'}\n"
    page = browser(folder / "report.html")
    page.wait_for_function(DRAWN)
    assert os.listdir(folder.parent) == [folder.name]
    assert page.locator("script").count() == 3 and page.locator("b:empty, b b").count() == 0
    assert page.locator("blockquote").inner_text() == f"{EVIL} 12" and chart(page, EVIL).count() == 1

    def lasts(seconds):
        page.wait_for_function(
            f"() => document.querySelector('audio[aria-label=\"val/sample\"]').duration === {seconds}"
        )

    lasts(3)
    page.locator("#step").press("ArrowLeft")
    lasts(2)
    assert page.locator("#step-shown").inner_text() == "8 ★"
    page.get_by_label("val/sample", exact=True).press("Space")
    page.wait_for_function("() => [...document.querySelectorAll('audio')].some(audio => audio.currentTime > 0.1)")
    assert page.get_by_label("val/target", exact=True).evaluate("audio => audio.duration") == 0.5
    assert page.evaluate("() => [...document.images].map(image => image.naturalWidth > 0)") == [True] * 3

    error = chart(page, "val/error")
    assert error.evaluate("c => [c.layout.shapes.map(s => s.x0), c.data.at(-1).x, c.data.at(-1).marker.symbol]") == [
        [4],
        [8],
        "star",
    ]
    page.locator("#log").press("Space")
    assert error.evaluate("c => c.layout.yaxis.type") == "log"
    page.locator("#from").fill("3")
    page.locator("#from").press("Enter")
    assert chart(page, "loss").evaluate("c => c.layout.xaxis.range") == [3, 12]
    page.locator("#reset").press("Enter")
    error.scroll_into_view_if_needed()
    box = error.bounding_box()
    page.mouse.move(box["x"] + 0.4 * box["width"], box["y"] + 99)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.7 * box["width"], box["y"] + 99, steps=5)
    page.mouse.up()
    page.wait_for_function("() => document.getElementById('from').valueAsNumber > 1")
    page.locator("#grouped").press("Space")
    assert chart(page, "loss/").evaluate("c => c.data.length") == 4


def test_runs_are_compared_on_a_phone_in_the_dark(tmp_path, cli, browser):
    runs = [tmp_path / "<" / "script><b>" if os.name == "posix" else tmp_path / "a" / "b", tmp_path / "other" / "run"]
    for run, lr in zip(runs, (0.01, 0.5), strict=True):
        make(run, lr=lr, config={"optim": {"lr": lr}, "same": "long" * 99})
    before = [contents(run) for run in runs]
    assert cli("report", *runs, "--out", tmp_path / "both.html")[0] == 0
    assert [contents(run) for run in runs] == before
    page = browser(
        tmp_path / "both.html",
        viewport={"width": 360, "height": 700},
        color_scheme="dark",
        is_mobile=True,
        has_touch=True,
    )
    page.wait_for_function(DRAWN)
    assert page.get_by_role("heading", name=runs[0].name, exact=True).count() == 1
    assert page.get_by_role("row", name="optim.lr").inner_text().split() == ["optim.lr", "0.01", "0.5"]
    assert page.locator("audio").count() == 3  # The target is the same, and stands once.
    page.locator("summary").first.click()
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 360
    assert page.evaluate("() => getComputedStyle(document.body).backgroundColor") == "rgb(20, 20, 23)"


def test_a_spike_survives_thinning_and_smoothing_and_no_torch_is_needed(folder, browser):
    train(folder, 1)
    lines = [
        json.dumps({"step": n, "time": 0, "loss": {54_321: 50, 7: "nan"}.get(n, 1 + n % 2)}) for n in range(1, 100_001)
    ]
    (folder / "metrics.jsonl").write_text("\n".join([*lines[:9], "torn", *lines[9:], '{"step": 1']))
    python(
        "-c",
        "import sys, dalsegno.cli\ntry: dalsegno.cli.main()\nfinally: assert 'torch' not in sys.modules",
        "report",
        folder,
    )
    page = browser(folder / "report.html")
    page.wait_for_function(DRAWN)
    steps, values, top = chart(page, "loss").evaluate("c => [c.data[0].x, c.data[0].y, c.layout.yaxis.range[1]]")
    assert top > max(values) == 50 and abs(steps[np.argmax(values)] - 54_321) < 51 and len(values) < 5000
    assert "loss was not finite 1 times" in page.content() and "1 damaged lines" in page.content()
    record = series.read(folder).series["loss"]
    assert (record.last, np.median(record.mean)) == (1, pytest.approx(1.5, abs=0.02))


def test_a_report_stays_small_and_takes_only_the_runs_own_media(folder, tmp_path, cli):
    train(folder, 30, each=lambda run, _: run.log({"a": ds.Audio(torch.rand(400_000) - 0.5, 16000)}))
    (tmp_path / "secret.png").write_text("not for mailing")
    with (folder / "metrics.jsonl").open("a") as file:
        file.write(json.dumps({"step": 31, "b": {"type": "image", "path": "media/../../secret.png"}}) + "\n")
    assert cli("report", folder)[0] == 0
    page = (folder / "report.html").read_text("utf-8")
    (track,) = json.loads(page.split('type="application/json">')[1].split("</script>")[0])[0]["tracks"]
    steps = [sample["step"] for sample in track["samples"]]
    assert len(page) < 15e6 and (steps[0], steps[-1]) == (1, 30) and max(np.diff(steps)) <= 8
    for words, message in [
        ([tmp_path], "not a dalsegno run"),
        ([folder, "--out", folder / "config.yaml"], "End it in .html"),
    ]:
        assert message in cli("report", *words)[2]


def diagonal(frames=40, tokens=10):
    return torch.eye(tokens)[torch.arange(frames) * tokens // frames] * 0.9 + 0.01


def healthy(step):
    noise = 1 + 0.02 * torch.randn(()).item()
    return {
        "loss": 5 / math.sqrt(step) * noise,
        "val/loss": 6 / math.sqrt(step) * noise,
        "skipped_updates": 0,
        "codebook_use": {0: 0.95, 1: 0.1 if step < 20 else 0.9},
        "val/attention": ds.Alignment(diagonal() if step > 50 else torch.full((40, 10), 0.1)),
    }


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda step: {}, ["improving"]),
        (lambda step: {"val/loss": 1 + 5 / step**2 + 0.05 * torch.randn(())}, ["flat"]),
        (lambda step: {"val/loss": 1 + (step / 80 - 1) ** 2 / 4 + 0.01 * torch.randn(())}, ["held-out-rising"]),
        (lambda step: {"skipped_updates": step // 90}, ["improving", "updates-skipped"]),
        (lambda step: {"val/attention": ds.Alignment(torch.rand(40, 10).softmax(1))}, ["improving", "not-aligned"]),
        (lambda step: {"val/attention": ds.Alignment(diagonal()[:1].expand(40, -1))}, ["improving", "not-aligned"]),
        (lambda step: {"val/attention": ds.Alignment(diagonal().flip(0))}, ["improving", "not-aligned"]),
        (lambda step: {"codebook_use/1": 1 / step}, ["improving", "codebook-collapsed"]),
    ],
    ids=["healthy", "flat", "overfitting", "skips", "diffuse", "stuck", "backwards", "collapse"],
)
@pytest.mark.parametrize("seed", [0, 1])
def test_each_verdict_fires_when_deserved_and_only_then(folder, cli, change, expected, seed):
    with ds.Run(folder, seed=seed) as run:
        for step in run.steps(until=200):
            if run.every(10):
                run.log(healthy(step))
                run.log(change(step))
    verdicts = json.loads(cli("inspect", folder, "--json")[1])["verdicts"]
    assert [verdict["kind"] for verdict in verdicts] == expected
    cli("report", folder)
    for text in (cli("inspect", folder)[1], (folder / "report.html").read_text("utf-8")):
        assert all(verdict["text"] in text and verdict["evidence"] in text for verdict in verdicts)


@pytest.mark.parametrize(("fetching", "training", "waits"), [(0.02, 0, True), (0, 0.02, False)])
def test_waiting_on_data(folder, cli, fetching, training, waits):
    loader = noisy_loader(collate_fn=lambda items: (time.sleep(fetching), torch.stack(items))[1])
    train(folder, 30, loader=lambda: loader, each=lambda *_: time.sleep(training), save_every=None)
    assert ("Waiting on data" in cli("inspect", folder)[1]) == waits


def test_a_score_that_should_be_high_is_judged_that_way(folder, cli):
    with ds.Run(folder, best=ds.highest("val/stoi")) as run:
        for step in run.steps(until=10):
            run.log({"val/stoi": step / 10})
    assert "Still improving" in cli("inspect", folder)[1]
