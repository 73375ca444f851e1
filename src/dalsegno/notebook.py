"""What Jupyter, VS Code and Colab need in place of a terminal. It is plain HTML, which needs no ipywidgets."""

import gc
import html
import io
import multiprocessing
import sys
import traceback
import uuid
from typing import Any

from dalsegno.terminal import escape_control_characters


def is_kernel() -> bool:
    """Whether this process is a notebook's kernel. A worker that was forked from one is not."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel") and not multiprocessing.parent_process()


def shows_progress() -> bool:
    """Whether to show progress in a cell. Redirecting standard error silences it, as it does on a terminal."""
    is_spyder = "spyder_kernels" in sys.modules  # Its console is a kernel's too, but cannot update an output.
    return is_kernel() and not is_spyder and not isinstance(sys.stderr, io.StringIO)


def display(bundle: dict[str, str], **options: Any) -> None:
    """Add an output to the running cell. `bundle` has it in each MIME type."""
    sys.modules["IPython"].display.display(bundle, raw=True, **options)


def iframe(page: str, title: str, height: int) -> str:
    """HTML that shows a whole page. The page's styles and scripts cannot reach the notebook."""
    return (
        f'<iframe sandbox="allow-scripts" title="{html.escape(title)}" srcdoc="{html.escape(page)}" '
        f'style="width: 100%; height: {height}px; border: 0; resize: vertical"></iframe>'
    )


class ProgressBar:
    """A bar with a line of text, which is updated in place. It appears with its first update."""

    def __init__(self, total: int | None) -> None:
        self._total, self._id, self._is_shown = total, uuid.uuid4().hex, False

    def update(self, done: int, text: str) -> None:
        """Show `done` of the total. Without a total, only the text is shown."""
        text = escape_control_characters(text)
        bar = f'<progress value="{done}" max="{self._total}" style="width: 12em"></progress> ' if self._total else ""
        line = f'<span style="white-space: pre-wrap; font-variant-numeric: tabular-nums">{html.escape(text)}</span>'
        display({"text/html": bar + line, "text/plain": text}, display_id=self._id, update=self._is_shown)
        self._is_shown = True

    def clear(self) -> None:
        """Take the bar away."""
        if self._is_shown:
            display({"text/html": "", "text/plain": ""}, display_id=self._id, update=True)


class TrainingInterrupted(KeyboardInterrupt):
    """Ends a cell, and those queued behind it, once its run is saved and closed. A script exits with 75 instead."""

    def __init__(self) -> None:
        super().__init__("Training has not finished, so the code after it was not run.")

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of a traceback."""
        # It also keeps the last traceback, whose frames would hold the old model on the GPU while the next is built.
        traceback.clear_frames(self.__traceback__)
        gc.collect()
        return [str(self)]
