"""The HTTP server of `review` and `watch`. It listens on loopback, and answers only the page that knows its token."""

import asyncio
import re
import secrets
import socket
from collections.abc import Callable, Iterable

from aiohttp import web
from aiohttp.typedefs import Handler

from dalsegno.errors import ConfigError, Error

_LOOPBACK = "127.0.0.1"
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?")  # The near end of an SSH tunnel has any port.
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "media-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # The token is in the address.
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def serve(routes: Iterable[web.RouteDef], port: int, announce: Callable[[str], None]) -> None:
    """Serve `routes` below a random token until interrupted. With port 0, any free one is taken.

    `announce` gets the page's address, in a thread.
    """
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except (OSError, OverflowError) as error:
        raise ConfigError(f"Port {port} cannot be used ({error}). Name another, or leave out --port.") from error
    port, token = listener.getsockname()[1], secrets.token_urlsafe(24)

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        # Another site can point its own name at this address, or make a browser post to it.
        host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
        if not _OWN_HOST.fullmatch(host):
            raise web.HTTPForbidden(text=f"This page is served only as {_LOOPBACK} or localhost.")
        if origin != f"http://{host}" and (origin is not None or request.method not in ("GET", "HEAD")):
            raise web.HTTPForbidden(text="The request did not come from this page.")
        given = request.path[1:].partition("/")[0]
        if not (given.isascii() and secrets.compare_digest(given, token)):
            raise web.HTTPForbidden(text="Open the whole address that dalsegno printed. It is new each time.")
        try:
            return await handler(request)
        except (Error, OSError) as error:
            raise web.HTTPConflict(body=str(error).encode(errors="backslashreplace")) from error

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    async def on_startup(_: web.Application) -> None:
        asyncio.get_running_loop().run_in_executor(None, announce, f"http://{_LOOPBACK}:{port}/{token}/")

    app = web.Application(middlewares=[guard])
    app.on_response_prepare.append(add_headers)
    app.on_startup.append(on_startup)
    app.add_routes(web.route(each.method, f"/{token}{each.path}", each.handler) for each in routes)
    web.run_app(app, sock=listener, print=None, access_log=None, shutdown_timeout=1)
