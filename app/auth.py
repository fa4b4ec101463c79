"""Authentication, which completes before any of the request body is read."""

import hmac
import ipaddress

from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from pointproof.settings import Settings
from pointproof.store import keys
from pointproof.store.database import Database

from .error_responses import build_error_response

STATIC_PREFIX = "/static"
_PUBLIC_PATHS = {"/", "/health", "/ready", "/docs", "/openapi.json"}
_OPERATOR_PATH = "/metrics"
_OPERATOR_HINT = f"{_OPERATOR_PATH} needs the key in the service's POINTPROOF_OPERATOR_KEY"
_AUTH_HINT = "send `Authorization: Bearer KEY`; `pointproof keys create OWNER` creates a key"


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class AuthenticationMiddleware:
    """Sets `request.state.owner`, or responds with 401 or 403."""

    def __init__(self, app: ASGIApp, settings: Settings, database: Database) -> None:
        self._app, self._settings, self._database = app, settings, database

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (
            scope["type"] == "http"
            and scope["path"] not in _PUBLIC_PATHS
            and not scope["path"].startswith(f"{STATIC_PREFIX}/")
        ):
            request = Request(scope)
            try:
                request.state.owner = await run_in_threadpool(self._authenticate, request)
            except (HTTPException, OperationalError, PoolTimeoutError) as error:
                return await build_error_response(error)(scope, receive, send)
        return await self._app(scope, receive, send)

    def _authenticate(self, request: Request) -> str | None:
        """Return the owner, or None for the operator."""
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        key = credentials.strip() if scheme.lower() == "bearer" else ""
        if request.scope["path"] != _OPERATOR_PATH:
            return self._find_owner(request, key)
        if _matches_key(key, self._settings.operator_key):
            return None
        if key:
            raise HTTPException(403, _OPERATOR_HINT)
        with self._database.read() as session:
            if self._settings.operator_key or self._settings.api_key or keys.has_keys(session):
                raise HTTPException(401, _OPERATOR_HINT, {"WWW-Authenticate": "Bearer"})
        return self._find_owner(request, key)  # a service without keys has one user, on loopback

    def _find_owner(self, request: Request, key: str) -> str:
        configured_key = self._settings.api_key
        if _matches_key(key, configured_key):
            return keys.LOCAL_OWNER
        with self._database.read() as session:
            if key and (owner := keys.find_owner(session, key)):
                return owner
            if key or configured_key or keys.has_keys(session):
                cause = "that key is unknown or revoked" if key else "this service needs an API key"
                raise HTTPException(401, f"{cause}: {_AUTH_HINT}", {"WWW-Authenticate": "Bearer"})
        if not _is_local_request(request):
            raise HTTPException(
                403,
                f"without API keys, this service accepts only same-origin loopback requests: {_AUTH_HINT}",
            )
        return keys.LOCAL_OWNER


def _matches_key(key: str, configured_key: str | None) -> bool:
    return configured_key is not None and hmac.compare_digest(key.encode(), configured_key.encode())


def _is_local_request(request: Request) -> bool:
    """Check Host and Origin too, since a foreign web page can reach loopback, even by DNS rebinding."""
    host = request.headers.get("host", "")
    hostname = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return (
        is_loopback(request.client and request.client.host)
        and is_loopback(hostname.lower())
        and request.headers.get("origin", f"http://{host}") == f"http://{host}"
        and request.headers.get("sec-fetch-site") not in ("cross-site", "same-site")
    )
