"""What the server answers for the page of `review`."""

from pathlib import Path

from aiohttp import web

from dalsegno.review.corpus import ReviewedCorpus

_PAGE_FILES = {
    "": ("index.html", "text/html"),
    "review.js": ("review.js", "text/javascript"),
    "review.css": ("review.css", "text/css"),
}


def build_routes(corpus: ReviewedCorpus) -> list[web.RouteDef]:
    """The routes of the page, its clips and their edits."""

    async def get_page_file(request: web.Request) -> web.Response:
        name, kind = _PAGE_FILES[request.path.rpartition("/")[2]]
        return web.Response(text=(Path(__file__).parent / "page" / name).read_text("utf-8"), content_type=kind)

    async def get_clips(_: web.Request) -> web.Response:
        return web.json_response({"folder": str(corpus.folder), "clips": corpus.list_clips()})

    async def get_audio(request: web.Request) -> web.FileResponse:
        if not (path := corpus.find_audio(request.match_info["id"])):
            raise web.HTTPNotFound(text="This corpus has no such clip.")
        return web.FileResponse(path, headers={"Content-Type": "audio/wav"})

    async def edit_clip(request: web.Request) -> web.Response:
        try:
            change = await request.json()
        except (ValueError, RecursionError):
            change = None
        types = {"text": str, "rejected": bool, "approved": bool}
        if not isinstance(change, dict) or any(type(value) is not types.get(key) for key, value in change.items()):
            raise web.HTTPBadRequest(text='An edit is JSON such as {"text": "..."} or {"rejected": true}.')
        # Not in a thread, so that edits are saved one by one, in the order that they came.
        return web.json_response(corpus.edit(request.match_info["id"], **change))

    return [
        *(web.get(f"/{name}", get_page_file) for name in _PAGE_FILES),
        web.get("/clips", get_clips),
        web.get("/clips/{id}/audio", get_audio),
        web.patch("/clips/{id}", edit_clip),
    ]
