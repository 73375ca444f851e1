"""A real run of a million steps with ten metrics: its memory on the way, its report, and what watching it costs.

python benchmarks/report.py
"""

import base64
import gzip
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import dalsegno as ds

STEPS, SPIKE = 1_000_000, 654_321


def log(run, step):
    run.log({f"loss/{n}": 99.0 if step == SPIKE else step**-0.2 + random.random() / 20 for n in range(10)})


def measure_report(folder):
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "dalsegno", "report", folder], check=True, stdout=subprocess.DEVNULL)
    seconds, page = time.perf_counter() - began, (folder / "report.html").read_text("utf-8")
    packed = page.split('type="application/gzip">')[1].partition("<")[0]
    curve = json.loads(gzip.decompress(base64.b64decode(packed)))["runs"][0]["curves"][0]
    at = curve["high"].index(height := max(curve["high"]))
    place = sum(curve["strides"][: at + 1]) + curve["highAt"][at]
    print(f"The report took {seconds:.1f} s and has {len(page) / 1e3:.0f} kB. Spike: {height:g}, at step {place:,}.")


def measure_watch(folder, first):
    """The time that the server takes for a page's update while the run makes 20 more steps, and for a zoom."""
    command = [sys.executable, "-m", "dalsegno", "watch", folder, "--no-browser"]
    opener, seconds = urllib.request.build_opener(urllib.request.ProxyHandler({})), []
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        address = server.stdout.readline().strip()

        def update(zoom=""):
            began = time.perf_counter()
            (listed,) = json.load(opener.open(f"{address}runs"))["runs"]
            opener.open(f"{address}run?run={listed['id']}{zoom}").read()
            return time.perf_counter() - began

        try:
            with ds.Run(folder) as run:
                for step in run.steps(until=first + 20):
                    log(run, step)
                    time.sleep(0.3)
                    seconds.append(update())
            zoom = update(f"&from={first // 2}&to={first // 2 + 1000}")
        finally:
            server.kill()
    print(
        f"Watching at step {first:,}: the first view took {seconds[0]:.2f} s, an update "
        f"{1000 * statistics.median(seconds[1:]):.0f} ms, and a zoom to 1,000 steps {1000 * zoom:.0f} ms."
    )


with tempfile.TemporaryDirectory() as scratch:
    for steps in (10_000, STEPS):
        folder = Path(scratch) / str(steps)
        with ds.Run(folder) as run:
            for step in run.steps(until=steps):
                log(run, step)
        measure_report(folder)
        measure_watch(folder, steps)
    memory = ds.history(folder)["perf/memory_mib"]
    print("The run's memory in MiB:", {step: memory[step] for step in (10_000, 100_000, STEPS)})
