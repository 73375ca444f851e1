"""Keeping credentials out of text that is about to be printed or stored."""

import os
import re

_SECRET_NAME = re.compile(r"(?i)key|secret|token|passw|credential|connection_string")
_MIN_LENGTH = 8
_IN_URL = re.compile(r"(?<=://)[^/\s:@]{0,256}:[^/\s@]{1,256}(?=@)|(?i:(?<=signature=)|(?<=[?&]sig=))[^&\s'\"]+")


def redact(text: str) -> str:
    """`text` without the passwords and signatures of URLs, and the values of variables that are named like secrets."""
    for name, value in sorted(os.environ.items(), key=lambda item: -len(item[1])):
        if _SECRET_NAME.search(name) and len(value) >= _MIN_LENGTH and not os.path.exists(value):
            text = text.replace(value, f"<{name}>")
    return _IN_URL.sub("<redacted>", text)
