"""Finding the folder of public corpora that docs/test-data.md describes."""

import os
import sys
from pathlib import Path

REMEDY = "Set DALSEGNO_TEST_DATA as docs/test-data.md describes."


def find_test_data():
    """The folder, or `None` if none is named."""
    setting = os.environ.get("DALSEGNO_TEST_DATA")
    if not setting:
        return None
    folder = Path(setting).expanduser().resolve()
    if not folder.is_dir():
        sys.exit(f"DALSEGNO_TEST_DATA names {folder}, which is not a folder. See docs/test-data.md.")
    return folder


def require_test_data():
    """The folder, for a benchmark that can do nothing without it."""
    return find_test_data() or sys.exit(f"This benchmark needs the test data. {REMEDY}")
