"""`review`."""

import sys
import webbrowser
from pathlib import Path

from dalsegno.terminal import echo


def review(prepared: Path, /, *, port: int = 0, no_browser: bool = False) -> None:
    """Proofread prepared data in your browser: hear the doubtful clips first, correct transcripts and reject clips.

    Args:
        prepared: A folder that "dalsegno prepare" wrote.
        port: The port to serve the page on, for this machine only. With 0, any free one is taken.
        no_browser: Print the page's address without opening a browser.
    """
    from dalsegno import server
    from dalsegno.review import corpus, routes

    def announce(address: str) -> None:
        echo(address, flush=True)
        echo("Proofread at that address. Each edit is saved at once. Ctrl-C here stops the page.", file=sys.stderr)
        if not no_browser:
            webbrowser.open(address)

    server.serve(routes.build_routes(corpus.ReviewedCorpus(prepared)), port, announce)
