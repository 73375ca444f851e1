"""Recipes import no private name of the library. Ruff's PLC2701 cannot tell, since it allows those of one's own package."""

import ast

from harness import ROOT


def test_recipes_import_no_private_name():
    files = [
        path for path in (ROOT / "src/dalsegno/recipes").glob("*/**/*.py") if path.parent.name not in ("api", "engine")
    ]
    private = [
        f"{path.relative_to(ROOT)}: {node.module}.{alias.name}"
        for path in files
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if "._" in f".{node.module}.{alias.name}".replace(".__", ".")
    ]
    assert files and private == []
