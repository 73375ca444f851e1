"""A Sphinx extension that completes the repository's plain pages with the sidebar, the examples and the reference."""

import re
import shutil
from pathlib import Path

import reference_commands
import reference_keys
import reference_python
from docutils import nodes
from ruamel.yaml import YAML
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util import logging

# A fenced block of one of these kinds stands for what its function makes of the words inside it.
_GENERATORS = {"python": reference_python.render, "commands": reference_commands.render, "keys": reference_keys.render}
_PLACEHOLDER = re.compile(r"(?ms)^```reference-(\w+)\n(.*?)^```$")


def setup(app: Sphinx) -> None:
    app.connect("source-read", _complete_page)
    app.connect("doctree-read", _link_to_other_files, priority=400)  # Before Sphinx collects the downloads.
    app.connect("doctree-read", _refuse_remote_images)
    app.connect("build-finished", _write_index)


def _complete_page(app: Sphinx, name: str, source: list[str]) -> None:
    if name.startswith("examples/"):
        source[0] = f"# {name.removeprefix('examples/')}.py\n\n````python\n{source[0]}````\n"
        return
    source[0] = _PLACEHOLDER.sub(lambda block: _GENERATORS[block[1]](block[2].split()), source[0])
    navigation = YAML(typ="safe").load(Path(app.confdir, "navigation.yaml"))
    for caption, pages in navigation.get(name, {}).items():
        options = f":caption: {caption}\n" if name == app.config.root_doc else ""
        source[0] += f"\n```{{toctree}}\n{options}:hidden:\n:glob:\n\n" + "\n".join(pages) + "\n```\n"


def _link_to_other_files(app: Sphinx, document: nodes.document) -> None:
    """A script that is no example becomes a download, and a folder plain text. Both links work in the repository."""
    page_folder = (app.srcdir / app.env.docname).parent
    for link in list(document.findall(addnodes.pending_xref)):
        target = link["reftarget"]
        if link["reftype"] != "myst" or target in app.env.found_docs:
            continue
        if link["refdomain"] == "doc" and (app.srcdir / f"{target}.py").is_file():
            link.replace_self(addnodes.download_reference("", "", *link.children, reftarget=f"/{target}.py"))
        elif target and (page_folder / target).is_dir():
            link.replace_self(link.children)


def _refuse_remote_images(app: Sphinx, document: nodes.document) -> None:
    for image in document.findall(nodes.image):
        if "//" in image["uri"]:
            message = "The site must work offline, so it cannot show %s. Put the image into docs/."
            logging.getLogger(__name__).warning(message, image["uri"], location=image)


def _write_index(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copyfile(app.outdir / f"{app.config.root_doc}.html", app.outdir / "index.html")
