import os
import pickle
import shutil
import warnings
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

# Tests run side by side and start processes of their own; idle OpenMP threads would spin against each other.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["NUMBA_OPT"] = "0"  # librosa takes far longer to compile than the tests take to run it.
# tests/startup/sitecustomize.py says why.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).parent / "startup"), os.environ.get("PYTHONPATH")])
)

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

NEEDS_TEST_DATA = "needs the test data"
START_FOLDER = Path.cwd()  # Tests change the working folder.


@pytest.fixture(scope="session")
def shared():
    """The folder of public corpora that docs/test-data.md describes."""
    setting = os.environ.get("DALSEGNO_TEST_DATA")
    if not setting:
        (pytest.fail if os.environ.get("DALSEGNO_SKIP_NOTHING") else pytest.skip)(NEEDS_TEST_DATA)
    folder = (START_FOLDER / Path(setting).expanduser()).resolve()
    if not folder.is_dir():
        pytest.fail(f"DALSEGNO_TEST_DATA names {folder}, which is not a folder. See docs/test-data.md.")
    return folder


def pytest_unconfigure(config):
    """Say last of all what was left out for want of the test data."""
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter is None or hasattr(config, "workerinput"):
        return
    if count := sum(NEEDS_TEST_DATA in str(report.longrepr) for report in reporter.stats.get("skipped", [])):
        reporter.write_line(
            f"Left out: {count} of the tests, which need real recordings or other test data. "
            "To run them, set DALSEGNO_TEST_DATA as docs/test-data.md describes."
        )


@pytest.fixture(scope="session", autouse=True)
def without_reports():
    """A recipe's report costs a process, which is a third of a short training. Recipes in other processes write one."""
    with mock.patch("dalsegno.recipes.engine.live_report._write_in_subprocess", return_value=None):
        yield


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache."""
    with mock.patch.dict(os.environ, DALSEGNO_CACHE=str(tmp_path_factory.mktemp("cache"))):
        yield


@pytest.fixture(scope="session", autouse=True)
def demo_corpus_remembered():
    """Synthesising the demo's clips is half of a short training, so each is made once."""
    from dalsegno.data import synthetic

    synthesize, made = synthetic.synthesize_utterance, {}

    def remembered(rng):
        if (before := pickle.dumps(rng.get_state())) not in made:
            made[before] = *synthesize(rng), rng.get_state()
        text, wave, after = made[before]
        rng.set_state(after)
        return text, wave.copy()

    with mock.patch.object(synthetic, "synthesize_utterance", remembered):
        yield


@pytest.fixture(scope="module", autouse=True)
def judge_hidden(request, tmp_path_factory):
    """Spares runs the slow quality judge, in other processes too: a package without weights is found first."""
    if request.node.get_closest_marker("judged"):
        yield
        return
    packages = tmp_path_factory.mktemp("packages")
    (packages / "distillmos-0.dist-info").mkdir()
    (packages / "distillmos-0.dist-info/METADATA").write_text("Name: distillmos\nVersion: 0\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(packages)
        patch.setenv("PYTHONPATH", str(packages), prepend=os.pathsep)
        yield


@pytest.fixture
def without_judge(monkeypatch):
    """Hides the quality judge from one test of a `judged` module."""
    from dalsegno.recipes.common import judges

    monkeypatch.setattr(judges, "_DISTILL_MOS", judges._DISTILL_MOS._replace(package="not-installed"))


@pytest.fixture
def folder(tmp_path):
    """A place for a run, with a name that shells, globs and ASCII all trip over."""
    return tmp_path / "my run [1] 实验"


@pytest.fixture
def preloaded():
    """The test's Python processes start with torch and dalsegno imported, which saves each some seconds."""
    import forking

    with forking.preloaded():
        yield


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and gives its status, output and errors."""
    import forking

    from dalsegno.cli import main

    def run(*words):
        capsys.readouterr()
        launches = forking.preloaded() if {"verify", "replay"} & set(words[:1]) else nullcontext()
        with (
            launches,
            pytest.raises(SystemExit) as exit,
            warnings.catch_warnings(action="always", category=UserWarning),
        ):
            main([str(word) for word in words])
        return exit.value.code, *capsys.readouterr()

    return run


def pytest_collection_modifyitems(items):
    import torch

    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip("needs CUDA"))


@pytest.fixture(scope="module")
def playwright():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as started:
        yield started


def find_program(*names):
    if (program := next(filter(None, map(shutil.which, names)), None)) is None:
        (pytest.fail if os.environ.get("DALSEGNO_SKIP_NOTHING") else pytest.skip)(f"needs {names[0]} on the PATH")
    return program


@pytest.fixture(scope="module")
def chromium(playwright):
    program = find_program("chromium", "chromium-browser", "google-chrome")
    with playwright.chromium.launch(executable_path=program, args=["--disable-quic"]) as launched:
        yield launched


@pytest.fixture(scope="module")
def firefox(playwright):
    program = find_program("firefox", "firefox-esr")
    preferences = {"browser.sessionhistory.max_total_viewers": 0}  # So that Back loads the page anew.
    with playwright.firefox.launch(
        channel="moz-firefox", executable_path=program, firefox_user_prefs=preferences
    ) as launched:
        yield launched


@pytest.fixture
def engine(request):
    """Chromium, unless the test names the browser as this fixture's parameter."""
    return request.getfixturevalue(getattr(request, "param", "chromium"))


@pytest.fixture
def browser(engine):
    """Opens a file or a local address. The test fails if the page asks for anything else, or logs an error."""
    complaints = []

    def open_page(place, **options):
        address = place if isinstance(place, str) else place.as_uri()
        page = engine.new_context(**options).new_page()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda event: complaints.append(event))
        page.on("dialog", lambda event: complaints.append(event))
        page.on("request", lambda r: r.url.startswith(("data:", address)) or complaints.append(r.url))
        page.goto(address)
        if page.locator("#data").count():
            page.wait_for_selector("#runs > *")
        return page

    open_page.complaints = complaints
    yield open_page
    for context in engine.contexts:
        context.close()
    assert complaints == []
