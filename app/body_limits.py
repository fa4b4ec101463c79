"""Reject an oversized request by its Content-Length, or as soon as the received bytes exceed the limit."""

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pointproof.errors import LimitError
from pointproof.settings import ServiceLimits

_FILE_LIMIT_NAMES = {
    "/attacks": "max_shape_bytes",
    "/predictions": "max_shape_bytes",
    "/datasets": "max_dataset_bytes",
    "/models": "max_model_bytes",
}
_FORM_OVERHEAD_BYTES = 2**21  # allows for the `spec` field; the file's exact size is checked after parsing


class BodyLimitMiddleware:
    def __init__(self, app: ASGIApp, limits: ServiceLimits) -> None:
        self._app, self._limits = app, limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, received_bytes = Headers(scope=scope), 0
        # Only multipart bodies are spooled to disk; any other is parsed in memory.
        is_multipart = headers.get("content-type", "").lower().startswith("multipart/form-data")
        limit_name = _FILE_LIMIT_NAMES.get(scope["path"]) if is_multipart else None

        async def receive_within_limit() -> Message:
            nonlocal received_bytes
            self._check_size(limit_name, int(headers.get("content-length", 0)))
            message = await receive()
            received_bytes += len(message.get("body", b""))
            self._check_size(limit_name, received_bytes)
            return message

        return await self._app(scope, receive_within_limit, send)

    def _check_size(self, file_limit_name: str | None, byte_count: int) -> None:
        try:
            if file_limit_name is None:
                self._limits.check(max_json_bytes=byte_count)
            elif byte_count > getattr(self._limits, file_limit_name) + _FORM_OVERHEAD_BYTES:
                self._limits.check(**{file_limit_name: byte_count})
        except LimitError as error:  # FastAPI would replace it with "error parsing the body"
            raise HTTPException(413, str(error)) from None
