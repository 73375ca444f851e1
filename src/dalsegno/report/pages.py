"""Rendering a template, with everything that came from users escaped."""

import base64
from pathlib import Path
from typing import Any

import jinja2
import xxhash

from dalsegno import files, overwrite, units
from dalsegno.errors import Error, os_error_remedy

_SIGNATURE = b"\n<!-- Written by dalsegno. Checksum: "
# The first version's pages have no signature, but all have this in their head.
_VERSION_1_MARK = b":root { --page: #f7f7f5; --card: #fff; --text: #1d1d22;"


def render(template: str, **values: Any) -> bytes:
    """A template's text, in UTF-8."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dalsegno.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"time": units.format_duration, "count": "{:,}".format}
    return environment.get_template(template).render(values).encode(errors="backslashreplace")


def write(path: Path, template: str, **values: Any) -> None:
    """Write the page to `path`. A page there that is not ours, or has been edited, is kept under another name."""
    page = render(template, **values)
    try:
        files.make_folder(path.parent)
        with (
            overwrite.keep_user_file(path, _is_own_page),
            files.atomic_write(path, durable=False, concurrent=True) as temporary,
        ):
            temporary.write_bytes(page + _SIGNATURE + _checksum(page))
    except OSError as error:
        raise Error(f"{path} cannot be written: {error.strerror}. {os_error_remedy(error)}.") from error


def require_html(path: Path) -> None:
    """Refuse a name that may well be one of the user's own files."""
    files.refuse_url(path)
    if path.suffix.lower() not in (".html", ".htm"):
        raise Error(f"{path} cannot be the name of a page. Give one that ends in .html.")


def data_uri(data: bytes, mime_type: str) -> str:
    """A file's contents as a `data:` URI."""
    return f"data:{mime_type};base64,{base64.b64encode(data).decode()}"


def _checksum(page: bytes) -> bytes:
    return f"{xxhash.xxh3_64_hexdigest(page)} -->\n".encode()


def _is_own_page(path: Path) -> bool:
    contents = path.read_bytes()
    page, signature, checksum = contents.rpartition(_SIGNATURE)
    return checksum == _checksum(page) if signature else _VERSION_1_MARK in contents[:8192]
