"""`dalsegno watch`, as a real process beside real runs."""

import json
import shutil
import socket
import socketserver
import threading
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import psutil
import pytest
import torch
from charts import chart, numbers_in_label, type_step, visible_steps
from harness import contents, started, train
from playwright.sync_api import expect
from torch.utils.tensorboard import SummaryWriter

import dalsegno as ds


@contextmanager
def watching(folder):
    with started("-m", "dalsegno", "watch", folder, "--no-browser") as process:
        yield process, next(line for line in process.stdout if line.startswith("http://")).strip()


@contextmanager
def tunnel(address):
    """Forwards another port to it byte for byte, as ssh -L does."""
    port = urlsplit(address).port

    def copy(source, sink):
        with suppress(OSError):
            while data := source.recv(2**16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    class Forwarder(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
                threading.Thread(target=copy, args=(self.request, far), daemon=True).start()
                copy(far, self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forwarder) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield address.replace(f":{port}/", f":{server.server_address[1]}/")
        server.shutdown()


def get(address, **headers):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            urllib.request.Request(address, headers=headers)
        ) as answer:
            return answer.status, answer.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


@pytest.mark.parametrize("engine", ["chromium", "firefox"], indirect=True)
def test_new_steps_and_runs_appear_and_disturb_neither_zoom_nor_playback(tmp_path, browser):
    root, value = tmp_path / "runs 实验", lambda step: step % 7 + 1 / step
    with watching(root) as (process, far), tunnel(far) as address:
        page = browser(address)
        expect(page.locator("#status")).to_contain_text("no run here yet")
        with ds.Run(root / "mine") as run:
            for step in run.steps(until=6003):
                if step > 6000:
                    time.sleep(0.25)
                run.log({"loss": value(step)})
                if step in (6000, 6002):
                    run.log({"sample": ds.Audio(torch.rand(8000 * (step - 5973)) - 0.5, 8000)})
                if step == 6001:
                    expect(page.locator("#runs")).to_contain_text("Running at step 6,000")
                    type_step(page, "#from", 3000)
                    type_step(page, "#to", 3100)
                    loss, audio = chart(page, "loss"), page.get_by_label("sample", exact=True)
                    expect(audio).to_have_js_property("duration", 27)
                    audio.evaluate("audio => { audio.muted = audio.loop = true; return audio.play(); }")
                    playing = audio.element_handle()
                if step == 6003:
                    expect(page.locator("#runs")).to_contain_text("Running at step 6,002")
                    expect(page.locator("#step")).to_have_attribute("max", "1")
        with SummaryWriter(str(root / "theirs")) as writer:
            writer.add_scalar("loss", 2.5, 3050)
        expect(page.locator("#table tbody th")).to_have_text(["mine", "theirs"])
        expect(chart(page, "loss").locator("xpath=..").locator(".legend button")).to_have_count(2)
        assert playing.evaluate("audio => [audio.isConnected, audio.paused, audio.duration]") == [True, False, 27]
        assert visible_steps(loss) == (3000, 3100)
        loss.press("Home")
        loss.press("ArrowRight")
        assert numbers_in_label(loss, "mine") == [[3001, pytest.approx(value(3001), rel=1e-6)], [3001]]
        playing.evaluate("audio => audio.pause()")
        expect(audio).to_have_js_property("duration", 29)

        shutil.rmtree(root / "theirs")
        expect(page.locator("#heading")).to_have_text("mine")
        assert browser.complaints == []
        process.kill()
        expect(page.locator("#status")).to_contain_text("not up to date")
        page.close()
        browser.complaints.clear()


def test_it_only_reads_and_serves_only_samples_to_its_own_page(folder, tmp_path):
    train(folder, 2, each=lambda run, _: run.log({"a": ds.Audio(torch.rand(800), 8000)}))
    (tmp_path / "secret.png").write_text("not for the page")
    with (folder / "metrics.jsonl").open("a") as file:
        file.write(json.dumps({"step": 3, "b": {"type": "image", "path": "media/../../secret.png"}}) + "\n")
    before = contents(tmp_path)
    with watching(folder) as (process, address):
        assert [each.laddr.ip for each in psutil.Process(process.pid).net_connections()] == ["127.0.0.1"]
        (run,) = json.loads(get(f"{address}runs")[1])["runs"]
        assert json.loads(get(f"{address}runs?after={run['version']}")[1])["runs"] == [
            {"id": run["id"], "name": folder.name}
        ]
        sample = f"{address}sample?run={run['id']}&name="
        assert get(f"{sample}a&step=2&part=audio")[1].startswith(b"fLaC")
        assert get(f"{sample}b&step=3&part=picture")[0] == get(f"{address}run?run=..")[0] == 404
        assert get(f"{sample}a&step=x")[0] == get(f"{address}run")[0] == 400
        assert get(f"{address[:-2]}/runs")[0] == get(f"{address}runs", Host="other.example")[0] == 403
        assert get(f"{address}runs", Origin="http://other.example")[0] == 403
    assert contents(tmp_path) == before
