"""Rendering a template, with everything that came from users escaped."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from dalsegno import durations, files
from dalsegno.errors import Error


def write(path: Path, template: str, **values: Any) -> None:
    """Replace `path` with the page."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dalsegno.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"time": durations.words, "count": "{:,}".format}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(path, durable=False, contested=True) as draft:
            draft.write_bytes(environment.get_template(template).render(values).encode(errors="backslashreplace"))
    except OSError as error:
        raise Error(f"{path} cannot be written: {error.strerror}. Check the folder and the free space.") from error


def require_html(path: Path) -> None:
    """Refuse a name that may well be one of the user's own files."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise Error(f"{path} is no name for a page. End it in .html.")


def data_uri(data: bytes, kind: str) -> str:
    """A file's contents as an address."""
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
