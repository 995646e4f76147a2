"""The page at `/`: static files that read the service's own routes. They hold no data, so they need no key."""

from pathlib import Path

from fastapi import APIRouter, HTTPException, Response

__all__ = ["router"]

_FOLDER = Path(__file__).with_name("static")
# Not `mimetypes`: on some systems it calls .js plain text, and browsers then refuse the modules.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    # Trusted Types make the browser refuse every call that would parse a string, such as a name, as markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}

router = APIRouter(include_in_schema=False)


@router.get("/")
def index() -> Response:
    return asset("index.html")


@router.get("/page/{name}")
def asset(name: str) -> Response:
    for file in _FOLDER.iterdir():
        if file.name == name and file.suffix in _TYPES:
            return Response(file.read_bytes(), media_type=_TYPES[file.suffix], headers=_HEADERS)
    raise HTTPException(404)
