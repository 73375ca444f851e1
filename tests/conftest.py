import os
import shutil
import warnings
from pathlib import Path
from unittest import mock

# Tests run side by side and start processes of their own; idle OpenMP threads would spin against each other.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import hypothesis
import pytest

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")

SHARED = (Path(__file__).resolve().parents[2] / "shared" / "data").resolve()


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        (pytest.fail if os.environ.get("DALSEGNO_SKIP_NOTHING") else pytest.skip)(f"needs the recordings in {SHARED}")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def without_reports():
    """A recipe's report costs a process, which is a third of a short training. Recipes in other processes write one."""
    with mock.patch("dalsegno.recipes.reporting._write", return_value=None):
        yield


@pytest.fixture
def folder(tmp_path):
    """A place for a run, with a name that shells, globs and ASCII all trip over."""
    return tmp_path / "my run [1] 实验"


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and gives its status, output and errors."""
    from dalsegno.cli import main

    def run(*words):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit, warnings.catch_warnings(action="always", category=UserWarning):
            main([str(word) for word in words])
        return exit.value.code, *capsys.readouterr()

    return run


def pytest_collection_modifyitems(items):
    import torch

    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip("needs CUDA"))


@pytest.fixture
def browser():
    """Opens a file in Chromium without a network. The test fails if the page asks for anything, or logs an error."""
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        (pytest.fail if os.environ.get("DALSEGNO_SKIP_NOTHING") else pytest.skip)("needs Chromium on the PATH")
    complaints = []
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program, args=["--disable-quic"])

        def open_page(path, **options):
            page = chromium.new_context(offline=True, **options).new_page()
            page.on("console", lambda message: complaints.append(message.text))
            page.on("pageerror", complaints.append)
            page.on("dialog", complaints.append)
            page.on(
                "request", lambda r: r.url.startswith(("data:", "blob:", path.as_uri())) or complaints.append(r.url)
            )
            page.goto(path.as_uri())
            return page

        yield open_page
        chromium.close()
    assert complaints == []
