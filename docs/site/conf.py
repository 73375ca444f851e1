"""Sphinx's settings. `make docs` builds the site from the repository's root, so that links work as they do there."""

import sys
from pathlib import Path

import dalsegno

sys.path.insert(0, str(Path(__file__).parent))

project = "dalsegno"
release = dalsegno.__version__
extensions = ["myst_parser", "site_pages"]

root_doc = "README"
source_suffix = {".md": "markdown", ".py": "markdown"}
include_patterns = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md", "docs/**.md", "examples/**.py"]
exclude_patterns = [".*", "build", "runs"]

myst_heading_anchors = 6
myst_enable_extensions = ["fieldlist"]
smartquotes_action = "D"  # Dashes alone. Quotes stay as they are typed.
suppress_warnings = ["misc.highlighting_failure"]  # Such a block is shown without colours.
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = "dalsegno"
html_copy_source = False
html_show_copyright = False
html_use_index = False
html_show_search_summary = False  # A browser does not let a page from the disk read other pages.
html_static_path = ["static"]
html_css_files = ["tables.css"]
