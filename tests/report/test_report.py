"""The report in real browsers."""

import json
import os
import re
import shutil

import numpy as np
import pyloudnorm
import pytest
import torch
from charts import chart, is_chromium, numbers_in_label, point_at, tap, type_step, visible_steps
from harness import contents, python, report_data, rows, train
from PIL import Image
from playwright.sync_api import expect

import dalsegno as ds

EVIL = "</script><b>"
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True}
both_browsers = pytest.mark.parametrize("engine", ["chromium", "firefox"], indirect=True)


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


def write_rows(folder, values):
    """A run that has logged these rows, from step 1 on."""
    train(folder, 1)
    lines = (json.dumps({"step": step, "time": 0} | row) + "\n" for step, row in enumerate(values, 1))
    (folder / "metrics.jsonl").write_text("".join(lines))


def open_report(cli, browser, *folders, **options):
    status, _, errors = cli("report", *folders, "--out", folders[0].parent / "page.html")
    assert status == 0, errors
    return browser(folders[0].parent / "page.html", **options)


@both_browsers
def test_audio_plays_and_the_keyboard_works_it_all(folder, cli, browser):
    make(folder, config={"note": EVIL})
    assert cli("report", folder)[1] == f"{folder / 'report.html'}\n" and os.listdir(folder.parent) == [folder.name]
    page = browser(folder / "report.html")
    expect(page.locator("blockquote")).to_have_text(f"{EVIL} 12")
    assert page.locator("script").count() == 2 and page.locator("b b").count() == 0 and chart(page, EVIL).count() == 1

    def lasts(seconds):
        expect(page.get_by_label("val/sample", exact=True)).to_have_js_property("duration", seconds)

    lasts(3)
    page.locator("#step").press("ArrowLeft")
    lasts(2)
    assert page.locator("#step-shown").inner_text() == "8 ★"
    page.get_by_label("val/sample", exact=True).press("Space")
    expect(page.get_by_label("val/sample", exact=True)).not_to_have_js_property("currentTime", 0)
    assert page.get_by_label("val/target", exact=True).evaluate("audio => audio.duration") == 0.5
    assert page.evaluate("() => [...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
    assert "1 restart" in page.locator("#runs").inner_text()

    page.locator("#log").press("Space")
    expect(chart(page, "val/error")).to_have_attribute("data-scale", "log")
    expect(chart(page, "loss/b").locator("xpath=..")).to_contain_text(
        "Linear scale, since it has values of zero or less"
    )
    type_step(page, "#from", 3)
    assert visible_steps(chart(page, "loss")) == (3, 12)
    page.locator("#reset").press("Enter")
    page.mouse.move(*point_at(chart(page, "val/error"), 4.5))
    page.mouse.down()
    page.mouse.move(*point_at(chart(page, "val/error"), 8.5), steps=5)
    page.mouse.up()
    assert visible_steps(chart(page, "val/error")) == (4, 9)
    page.locator("#grouped").press("Space")
    assert chart(page, "loss/").locator("xpath=..").locator(".legend button").count() == 2


@both_browsers
def test_labels_give_what_was_logged_by_mouse_touch_and_keyboard(folder, cli, browser):
    noise = np.random.default_rng(0).random(120)
    write_rows(folder, [{"loss": {40: 5.58, 90: "nan"}.get(n, 1 + noise[n - 1])} for n in range(1, 121)])
    logged = {row["step"]: float(row["loss"]) for row in rows(folder)}
    page = open_report(cli, browser, folder, has_touch=True)
    loss = chart(page, "loss")

    def assert_reads(expected):
        ((step, value),) = numbers_in_label(loss, folder.name)
        assert step == expected and value == pytest.approx(logged[step], rel=1e-6)

    for step in (1, 17, 40, 77, 120):
        page.mouse.move(*point_at(loss, step))
        assert_reads(step)
        page.mouse.move(0, 0)
        expect(loss.locator("output")).to_be_empty()
        tap(loss, step)
        assert_reads(step)
    for key, step in [
        ("Home", 1),
        ("ArrowRight", 2),
        ("PageDown", 14),
        ("ArrowLeft", 13),
        ("End", 120),
        ("ArrowUp", 40),
    ]:
        loss.press(key)
        assert_reads(step)
    page.mouse.move(*point_at(loss, 90))
    expect(loss.locator("output")).to_contain_text("step 90: not finite")
    assert "loss was not finite 1 time, first at step 90" in page.locator("#runs").inner_text()


@both_browsers
def test_a_tap_keeps_the_zoom_and_back_restores_the_page(folder, cli, browser):
    write_rows(folder, [{"loss": 1 / n} for n in range(1, 301)])
    page = open_report(cli, browser, folder, **PHONE)
    tap(chart(page, "loss"), 200)
    page.locator("#zoom-in").click()
    first, last = visible_steps(chart(page, "loss"))
    assert abs(first - 150) < 3 and abs(last - 250) < 3
    tap(chart(page, "loss"), 180)
    assert visible_steps(chart(page, "loss")) == (first, last)
    page.locator("#log").check()
    (other := folder.parent / "page.html.other.html").write_text("<!doctype html><meta charset=utf-8>Elsewhere")
    page.goto(other.as_uri())
    page.evaluate("() => { setTimeout(() => history.back(), 200); }")  # The call must return before the page goes.
    expect(page.locator("#log")).to_be_checked()
    expect(page.locator("#from")).to_have_value(str(first))
    assert visible_steps(chart(page, "loss")) == (first, last)
    expect(chart(page, "loss")).to_have_attribute("data-scale", "log")


@both_browsers
def test_a_long_run_keeps_its_spike_in_a_small_file_without_torch(folder, browser):
    noise = np.random.default_rng(0).random((20_000, 12))
    noise[12_344, 0] = 50.55
    write_rows(folder, [{f"loss/{n}": value for n, value in enumerate(row)} for row in noise.tolist()])
    with (folder / "metrics.jsonl").open("a") as file:
        file.write('torn\n{"step": 1')
    main = "import sys, dalsegno.cli\ntry: dalsegno.cli.main()\nfinally: assert 'torch' not in sys.modules"
    python("-c", main, "report", folder)
    assert (folder / "report.html").stat().st_size < 400_000
    page = browser(folder / "report.html")
    assert "1 damaged lines" in page.locator("#runs").inner_text()
    loss = chart(page, "loss/0")
    x, _ = point_at(loss, 12_345)
    page.mouse.move(x + 3, loss.bounding_box()["y"] + 20)
    ((first, last, low, low_step, high, high_step),) = numbers_in_label(loss, folder.name)
    inside = noise[int(first) - 1 : int(last), 0]
    assert (high, high_step) == (50.55, 12_345) and (low, low_step) == pytest.approx(
        (inside.min(), first + inside.argmin())
    )


@both_browsers
def test_runs_are_compared_at_the_same_steps_on_a_phone_in_the_dark(tmp_path, cli, browser):
    runs = [tmp_path / "<" / "script><b>" if os.name == "posix" else tmp_path / "a" / "b", tmp_path / "other" / "run"]
    for run, lr, until in zip(runs, (0.01, 0.5), (12, 16), strict=True):
        make(run, lr=lr, until=until, config={"optim": {"lr": lr}, "same": "long" * 99})
    before = [contents(run) for run in runs]
    page = open_report(cli, browser, *runs, **PHONE)
    page.emulate_media(color_scheme="dark")
    assert [contents(run) for run in runs] == before
    names = ["/".join(run.parts[-2:]) for run in runs]
    assert page.locator("#runs h3").all_inner_texts() == names
    assert page.locator("#details").get_by_role("row", name="optim.lr").inner_text().split() == [
        "optim.lr",
        "0.01",
        "0.5",
    ]
    expect(page.locator("audio")).to_have_count(3)  # The target is the same, and stands once.
    expect(page.locator("#step-shown")).to_have_text("12")
    page.locator("#step").press("End")
    expect(page.get_by_text("val/sample · step 12 (there is none for step 16)")).to_be_visible()
    chart(page, "val/error").press("End")
    labels = chart(page, "val/error").locator("output div").all_inner_texts()
    assert labels == [f"{names[0]}, nothing logged at step 16", f"{names[1]}, step 16: 9"]
    page.locator("summary").first.click()
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 360
    if is_chromium(page):  # Playwright cannot darken Firefox.
        assert page.evaluate("() => getComputedStyle(document.body).backgroundColor") == "rgb(20, 20, 23)"
    page.set_viewport_size({"width": 1100, "height": 800})
    assert len(set(page.locator("figure.audio img").evaluate_all("all => all.map(each => each.width)"))) == 1


def steps_of_tracks(page):
    runs = json.loads(report_data(page))["runs"]
    return [{track["name"]: [step for step, _ in track["samples"]] for track in run["tracks"]} for run in runs]


def test_thinning_keeps_shared_steps_and_the_best_before_the_first(tmp_path, cli):
    for name, seconds in (("a", 30), ("b", 10)):
        with ds.Run(tmp_path / name, best=ds.lowest("val/loss"), seed=seconds) as run:
            for step in run.steps(until=46):
                if step % 15 == 1:
                    run.log(
                        {"val/loss": abs(step - 16), "val/sample": ds.Audio(torch.rand(seconds * 32000) - 0.5, 32000)}
                    )
    assert cli("report", tmp_path)[0] == 0
    assert steps_of_tracks(tmp_path / "report.html") == [{"val/sample": [16, 46]}] * 2


@both_browsers
def test_a_target_that_changes_follows_the_step(folder, cli, browser):
    def log(run, _):
        run.log({"sample": ds.Audio(torch.rand(800), 8000), "target": ds.Audio(torch.rand(4000 * run.step), 8000)})

    train(folder, 3, each=log)
    page = open_report(cli, browser, folder)
    for step in (3, 2, 1):
        expect(page.get_by_label("target", exact=True)).to_have_js_property("duration", step / 2)
        expect(page.get_by_text(f"target · step {step}")).to_be_visible()
        page.locator("#step").press("ArrowLeft")


def test_a_report_stays_small_and_takes_only_the_runs_own_media(folder, tmp_path, cli):
    train(folder, 30, each=lambda run, _: run.log({"a": ds.Audio(torch.rand(400_000) - 0.5, 16000)}))
    (tmp_path / "secret.png").write_text("not for mailing")
    with (folder / "metrics.jsonl").open("a") as file:
        file.write(json.dumps({"step": 31, "b": {"type": "image", "path": "media/../../secret.png"}}) + "\n")
    assert cli("report", folder)[0] == 0
    ((name, steps),) = steps_of_tracks(folder / "report.html")[0].items()
    assert (folder / "report.html").stat().st_size < 8e6 and (name, steps[0], steps[-1]) == ("a", 1, 30)
    assert max(np.diff(steps)) <= 8
    for words, message in [
        ([folder / "media"], "not a dalsegno run"),
        ([folder / "absent"], "does not exist"),
        ([folder, "--out", folder / "config.yaml"], "ends in .html"),
    ]:
        assert message in cli("report", *words)[2]


def test_diffuse_attention_is_bright_enough_to_see(folder):
    weights = (torch.eye(100).repeat_interleave(30, 0) * 2).softmax(1)  # Its largest weight is 0.07.
    with ds.Run(folder) as run:
        run.log({"attention": ds.Alignment(weights)})
    pixels = np.asarray(Image.open(folder / "media/attention/00000000.png").convert("L"))
    assert all(column.max() > 230 and 20 < np.median(column) < 120 for column in pixels[20:208, 50:550].T)
    assert pixels[:, :40].max() > 200 and pixels[-26:].max() > 200  # The axes' labels.


@both_browsers
def test_fifty_runs_open_as_a_table_with_the_best_eight_shown(tmp_path, cli, browser):
    write_rows(tmp_path / "first", [])
    for number in range(50):
        run = shutil.copytree(tmp_path / "first", tmp_path / "sweep" / f"run-{number}")
        (run / "config.yaml").write_text(f"lr: {(50 - number) / 1000}\nsame: 1\n__proto__: {number % 2}\n")
        lines = (json.dumps({"step": n, "val/loss": abs(number - 20.2) + 1 / n}) + "\n" for n in range(1, 31))
        (run / "metrics.jsonl").write_text("".join(lines))
    page = open_report(cli, browser, tmp_path / "sweep")
    names, headings = page.locator("#table tbody th"), page.locator("#table thead button")
    assert headings.all_inner_texts() == ["Run", "State", "Step", "Best val/loss", "Verdict", "lr", "__proto__"]
    assert names.count() == 50 and names.first.inner_text().strip() == "run-20"
    assert page.locator("#runs h3").all_inner_texts() == [f"run-{number}" for number in range(17, 25)]
    for heading, first in (("lr", "run-49"), ("lr", "run-0"), ("Run", "run-0"), ("Run", "run-49")):
        page.get_by_role("button", name=heading, exact=True).press("Enter")
        expect(names.first).to_have_text(first)

    def colours():
        return page.locator("#runs .swatch").evaluate_all("all => all.map(each => each.style.background)")

    before = colours()
    page.get_by_role("checkbox", name="run-17").uncheck()
    assert colours() == before[1:]
    page.locator("#show-all").click()
    assert len(set(colours())) == 50


@pytest.mark.parametrize(("engine", "wins"), [("chromium", 12), ("firefox", 7)], indirect=["engine"])
def test_the_blind_test_matches_loudness_and_knows_chance(folder, cli, browser, wins):
    def tone(step):
        hertz, level, seconds = {1: (200, 0.02, 1.0), 2: (3000, 0.8, 1.5)}[step]
        return level * torch.sin(2 * torch.pi * hertz * torch.arange(int(16000 * seconds)) / 16000)

    train(
        folder, 2, each=lambda run, _: run.log({name: ds.Audio(tone(run.step), 16000) for name in ("a", "b", "target")})
    )
    page = open_report(cli, browser, folder)
    page.evaluate("""() => {
        const connect = AudioBufferSourceNode.prototype.connect;
        AudioBufferSourceNode.prototype.connect = function (next) {
            window.played = [this.buffer.duration, next.gain?.value];
            return connect.call(this, next);
        };
    }""")
    page.evaluate("() => { let seed = 1; Math.random = () => (seed = (seed * 48271) % 2147483647) / 2147483647; }")
    page.locator("#begin").click()
    places, loudness = [], {}
    for pair in range(12):
        expect(page.locator("#progress")).to_have_text(f"Pair {pair + 1} of 12")
        for side in "ab":
            assert page.locator("#vote-a").is_disabled() and page.locator("#tally").inner_text() == ""
            page.locator(f"#play-{side}").press("Enter")
            seconds, gain = page.evaluate("played")
            step = round(seconds * 2) - 1
            loudness[step] = pyloudnorm.Meter(16000).integrated_loudness(gain * tone(step).numpy())
        places.append("b" if step == 2 else "a")
        page.locator(f"#vote-{places[-1] if pair < wins else 'ab'.replace(places[-1], '')}").press("Enter")
    assert abs(loudness[1] - loudness[2]) < 0.3 and set(places) == {"a", "b"}
    outcome = {12: "You prefer step 2, by more than chance.*under 0.1%", 7: "Neither is preferred.* 77% of tests"}[wins]
    expect(page.locator("#tally")).to_have_text(re.compile(outcome))
    expect(page.locator("#tally")).to_contain_text(f"step 2: {wins}. step 1: {12 - wins}. No difference: 0.")
