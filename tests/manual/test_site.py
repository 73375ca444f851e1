"""The site's build refuses broken links, and its result works offline. `make docs` builds the real manual."""

import re
import shlex
import shutil

from harness import ROOT
from sphinx.cmd import build

PAGES = {
    "README.md": "# Front\n\n[a](docs/page.md#ds-and-more) [b](examples/gan.py) [c](benchmarks/speed.py) [d](examples)\n",
    "CHANGELOG.md": "# Changes\n",
    "CONTRIBUTING.md": "# Contributing\n",
    "docs/page.md": "# Page\n\n## `ds` and more\n\n```reference-python\ndalsegno.EMA\n```\n",
    "docs/site/navigation.yaml": "README: {All: [docs/page, examples/*, CHANGELOG, CONTRIBUTING]}",
    "examples/gan.py": "print('<b>')\n",
    "benchmarks/speed.py": "",
}


def make_docs(folder, pages, monkeypatch):
    """Runs the Makefile's Sphinx command on these pages, and returns its status."""
    shutil.copytree(ROOT / "docs/site", folder / "docs/site")
    for name, text in pages.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder / "docs/site")
    return build.main(shlex.split(re.search(r"-m sphinx (.*)", (ROOT / "Makefile").read_text("utf-8"))[1]))


def test_the_site_is_searched_from_the_disk_and_asks_no_other_host(tmp_path, monkeypatch, chromium):
    assert make_docs(tmp_path, PAGES, monkeypatch) == 0
    site, complaints = (tmp_path / "build/site").as_uri(), []
    page = chromium.new_page()
    page.on("request", lambda request: request.url.startswith((site, "data:")) or complaints.append(request.url))
    page.on("pageerror", lambda error: complaints.append(error))
    page.goto(f"{site}/index.html")
    page.click("article a[href='examples/gan.html']")
    assert page.inner_text("article pre").strip() == "print('<b>')"
    page.fill("input.sidebar-search", "EMA.update")
    page.press("input.sidebar-search", "Enter")
    page.click("ul.search a[href$='#dalsegno.EMA.update']")
    assert "Move the average toward" in page.inner_text("dt[id='dalsegno.EMA.update'] + dd")
    assert complaints == []


def test_each_kind_of_broken_link_fails_the_build(tmp_path, monkeypatch, capsys):
    faults = {
        "README.md": ["[a](docs/gone.md)", "[a](examples/gone.py)", "[a](benchmarks/lost.py)", "![a](gone.png)"],
        "CHANGELOG.md": ["[a](docs/page.md#elsewhere)", "![a](//badge.png)"],
        "CONTRIBUTING.md": ["[a](#nowhere)", "[a](folder/)"],
    }
    pages = PAGES | {name: "\n\n".join([PAGES[name], *links]) for name, links in faults.items()}
    assert make_docs(tmp_path, pages | {"docs/unlisted.md": "# Unlisted\n"}, monkeypatch) == 1
    messages = capsys.readouterr().err
    for word in (
        "docs/gone",
        "examples/gone",
        "lost",
        "gone.png",
        "elsewhere",
        "badge",
        "nowhere",
        "folder",
        "unlisted",
    ):
        assert word in messages
