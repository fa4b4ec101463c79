"""The web page: static files in `web/` that call the API from the browser."""

import hashlib
import inspect
import mimetypes
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, get_args

from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

from pointproof.shapes.example import make_example_chair
from pointproof.shapes.read import READERS
from pointproof.shapes.write import write_mesh
from pointproof.specs.architectures import Architecture
from pointproof.specs.cards import Card
from pointproof.specs.jobs import AttackRequest, AuditRequest, PredictionRequest
from pointproof.specs.voting import VOTING_DEFENSES

from .auth import STATIC_PREFIX
from .routes import scenes

_WEB_DIRECTORY = Path(__file__).with_name("web")
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    "img-src 'self' blob: data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types lit-html report",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_CONTENT_SECURITY_POLICY),
    "X-Content-Type-Options": "nosniff",
    # Revalidate, so that an upgrade never leaves a browser with a mix of old and new modules.
    "Cache-Control": "no-cache",
}

_router = APIRouter(include_in_schema=False)


class _StaticFilesWithHeaders(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_HEADERS)
        return response


def add_web_page(app: FastAPI) -> None:
    # The Windows registry may map .js to text/plain, which browsers reject for modules.
    mimetypes.add_type("text/javascript", ".js")
    app.include_router(scenes.router)
    app.include_router(_router)
    app.mount(STATIC_PREFIX, _StaticFilesWithHeaders(directory=_WEB_DIRECTORY))


@_router.get("/")
def get_page() -> FileResponse:
    return FileResponse(_WEB_DIRECTORY / "index.html", headers=_HEADERS)


@_router.get(f"{STATIC_PREFIX}/report.css")
def get_report_style() -> Response:
    """The page embeds sections of the report, and extends its style sheet."""
    style = files("pointproof.report").joinpath("templates", "page.css").read_bytes()
    return Response(style, headers=_HEADERS, media_type="text/css")


@_router.get(f"{STATIC_PREFIX}/chair.ply")
def get_example_shape() -> Response:
    return Response(write_mesh(make_example_chair()), headers=_HEADERS, media_type="application/octet-stream")


@_router.get(f"{STATIC_PREFIX}/requests.json")
def get_request_schemas(response: Response) -> dict[str, Any]:
    """What the forms need in addition to `/methods`, such as each request's JSON Schema."""
    response.headers.update(_HEADERS)
    return _build_request_schemas()


@cache
def _build_request_schemas() -> dict[str, Any]:
    return {
        "attack": AttackRequest.model_json_schema(),
        "audit": AuditRequest.model_json_schema(),
        "prediction": PredictionRequest.model_json_schema(),
        "card": Card.model_json_schema(),
        "architectures": [
            {
                "name": spec.model_fields["name"].default,
                "description": inspect.getdoc(spec),
                "parameters": spec.model_json_schema(),
            }
            for spec in get_args(get_args(Architecture)[0])
        ],
        "voting_defense_names": list(VOTING_DEFENSES),
        "formats": list(READERS),
        "example_sha256": hashlib.sha256(write_mesh(make_example_chair())).hexdigest(),
    }
