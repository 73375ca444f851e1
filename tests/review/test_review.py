"""`dalsegno review`, as a real process with a real browser."""

import http.client
import json
import shutil
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import filelock
import numpy as np
import psutil
import pytest
import soundfile
from harness import contents, posix_only, rows, started

from dalsegno.data import read
from dalsegno.review.corpus import ReviewedCorpus

EVIL = "<img src=x onerror=alert(1)></textarea>"


@pytest.fixture
def prepare(tmp_path, folder, cli):
    """Prepares four tones, of which the last is clipped, and gives a function that does it again."""
    (source := tmp_path / "raw").mkdir()
    for number, (gain, text) in enumerate([(0.3, "one"), (0.3, "two"), (0.3, EVIL), (3, "fuor")]):
        wave = gain * np.sin(np.arange(24000) / (3 + number)) * np.hanning(24000)
        soundfile.write(source / f"{number}.wav", wave.clip(-1, 1), 8000)
        (source / f"{number}.txt").write_text(text)

    def run():
        assert cli("prepare", source, "--out", folder)[0] == 0

    run()
    return run


@contextmanager
def reviewing(folder):
    with started("-m", "dalsegno", "review", folder, "--no-browser") as process:
        address = next(line for line in process.stdout if line.startswith("http://")).strip()
        yield process, address


def test_a_correction_and_a_rejection_outlast_a_kill_and_prepare(prepare, folder, chromium):
    from playwright.sync_api import expect

    page, errors = chromium.new_page(), []
    page.on("pageerror", lambda event: errors.append(event))
    page.on("dialog", lambda event: errors.append(event))
    with reviewing(folder) as (process, address):
        page.goto(address)
        items, status, keys = page.locator("#clips > li"), page.get_by_role("status"), page.keyboard
        expect(items.first).to_contain_text("clipped")
        fields = page.locator("textarea")
        keys.press("Space")
        page.wait_for_function("() => document.querySelector('audio').currentTime > 0")
        keys.press("Enter")
        keys.press("ControlOrMeta+a")
        keys.type("four x 四")
        keys.press("Enter")
        for key in ("a", "Enter", "z", "Escape", "x", "x", "j", "x"):
            keys.press(key)
        expect(items.nth(2)).to_contain_text("Rejected")
        expect(status).to_have_text("Saved")
        shown = [field.input_value() for field in fields.all()]
        assert sorted(shown) == sorted(["four x 四", "one", "two", EVIL]) and page.locator("img").count() == 0
        process.kill()
        process.wait()
        for key in ("Enter", "z", "Enter"):
            keys.press(key)
        expect(status).to_contain_text("Not saved")
        assert "z" in fields.nth(2).input_value()
    prepare()
    assert sorted(clip.text for clip in read(folder)) == sorted(shown[:2] + shown[3:])
    assert [row["text"] for row in rows(folder, "rejected.jsonl")] == [shown[2]] and errors == []

    page = chromium.new_page()
    with reviewing(folder) as (_, address):
        page.goto(address)
        expect(page.locator("#totals")).to_contain_text("1 approved), 1 rejected")
        expect(page.locator("textarea").nth(2)).to_have_value("four x 四")  # What is done with comes last.
        page.keyboard.press("End")
        page.keyboard.press("x")
        expect(page.get_by_role("status")).to_have_text("Saved")
    prepare()
    assert sorted(clip.text for clip in read(folder)) == sorted(shown)


@posix_only
def test_only_its_own_page_and_its_own_files_are_served(prepare, folder, tmp_path):
    good, escaping, absolute, linked = listed = rows(folder, "manifest.jsonl")
    secret = tmp_path / "raw" / "0.wav"
    escaping["path"], absolute["path"] = "audio/../../raw/0.wav", str(secret)
    (folder / linked["path"]).unlink()
    (folder / linked["path"]).symlink_to(secret)
    (folder / "manifest.jsonl").write_text("\n".join(map(json.dumps, listed)))
    with reviewing(folder) as (process, address):
        _, host, base, _, _ = urlsplit(address)
        own = {"Origin": f"http://{host}"}

        def send(path, change=None, **headers):
            with closing(http.client.HTTPConnection(host, timeout=60)) as connection:
                connection.request("PATCH" if change else "GET", path, change and json.dumps(change), headers)
                response = connection.getresponse()
                return response.status, response.read()

        method = "net_connections" if psutil.version_info >= (6,) else "connections"
        assert [each.laddr.ip for each in getattr(psutil.Process(process.pid), method)()] == ["127.0.0.1"]
        assert len(json.loads(send(f"{base}clips")[1])["clips"]) == 4
        clip, before = f"{base}clips/{good['id']}", contents(folder)
        assert send(f"{clip}/audio") == (200, (folder / good["path"]).read_bytes())
        assert send(f"{clip}/audio", Range="bytes=0-3") == (206, b"RIFF")
        for path in ("/", "/clips", f"/clips/{good['id']}/audio", f"{base[:-2]}/clips", "/%E5%A5%BD/clips"):
            assert send(path)[0] == 403
        assert send(f"/clips/{good['id']}", {"rejected": True}, **own)[0] == 403
        assert send(f"{base}clips", Host="other.example")[0] == send(f"{base}clips", Origin="null")[0] == 403
        assert send(f"{base}clips", Host="localhost.example:80")[0] == 403
        assert send(f"{base}clips", Host="localhost:9")[0] == 200  # As through a tunnel.
        assert send(clip, {"text": "a"}, Origin="http://127.0.0.1:9")[0] == 403
        assert send(clip, {"rejected": True})[0] == send(clip, {"text": "a"}, Origin="http://other.example")[0] == 403
        outside = [f"clips/{row['id']}/audio" for row in (escaping, absolute, linked)]
        for path in (*outside, "clips/..%2F..%2Fraw%2F0.wav/audio", "../raw/0.wav", "manifest.jsonl", good["path"]):
            assert send(base + path)[0] == 404
        for change in ({"path": str(secret)}, {"text": 1}, ["text"]):
            assert send(clip, change, **own)[0] == 400
        assert b"cannot be empty" in send(clip, {"text": " "}, **own)[1]
        with filelock.FileLock(folder / ".lock"):
            assert send(clip, {"text": "a"}, **own) == (
                409,
                b"Another dalsegno command is writing to this folder. Try again when it is done.",
            )
        assert contents(folder) == before
        assert send(clip, {"text": "a"}, **own)[0] == 200 and rows(folder, "manifest.jsonl")[0]["text"] == "a"


def test_a_warning_that_most_clips_share_makes_none_doubtful(shared, tmp_path, folder, cli):
    (source := tmp_path / "raw").mkdir()
    for name in ("dir-nomatch", "vm-toreply", "conf-now-muted"):
        shutil.copy(next(shared.glob(f"prompts/**/{name}.*")), source)
    cli("prepare", source, "--out", folder, "--sample-rate", 44100)
    assert "upsampled (3)" in cli("check", folder)[1]
    assert [clip["problems"] for clip in ReviewedCorpus(folder).list_clips()] == [[], [], []]


def test_a_corrected_text_drops_the_phonemes_of_the_old_one(prepare, tmp_path, cli):
    (listing := tmp_path / "raw" / "list.csv").write_text("path,text,phonemes\n0.wav,one,w ah n\n1.wav,too,t uw\n")
    words = ["prepare", listing, "--out", out := tmp_path / "out"]
    cli(*words)
    ReviewedCorpus(out).edit(rows(out, "manifest.jsonl")[1]["id"], text="three")
    for _ in range(2):
        assert [(clip.text, clip.phonemes) for clip in read(out)] == [("one", "w ah n"), ("three", None)]
        cli(*words)


def test_what_review_refuses(prepare, folder, tmp_path, cli):
    assert "is not prepared data" in cli("review", tmp_path / "raw")[2]
    assert "Port 70000 cannot be used" in cli("review", folder, "--port", 70000)[2]
