"""Idempotent HTTP requests, retried while the service is restarting or overloaded."""

import logging
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import urlsplit

import httpx
import stamina

from pointproof.errors import PointproofError

_RETRYABLE_STATUSES = (429, 502, 503, 504)
# An address that has never responded is more likely to be wrong than restarting.
_FIRST_CONNECTION_RETRY_SECONDS = 2

# Without any handler, Python would print a line to stderr for each retry.
logging.getLogger("stamina").addHandler(logging.NullHandler())


class ServiceError(PointproofError):
    """The service rejected a request, or was unreachable. The message is the response's `detail`.

    Attributes:
        status: The HTTP status, or None if there was no response.
    """

    def __init__(self, detail: str, status: int | None = None) -> None:
        super().__init__(detail)
        self.status = status


class Transport:
    def __init__(self, url: str, api_key: str | None, retry_seconds: float) -> None:
        url = url if "://" in url else f"http://{url}"
        is_loopback = urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")
        self._http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
            timeout=httpx.Timeout(600, connect=5),
            trust_env=not is_loopback,  # a proxy cannot reach this host's loopback
        )
        self._retry_seconds, self._has_responded = retry_seconds, False

    def close(self) -> None:
        self._http.close()

    def request_json(self, method: str, path: str, **options: Any) -> Any:
        with closing(self._send_with_retries(method, path, stream=False, **options)) as response:
            return response.json() if response.content else None

    @contextmanager
    def stream_download(self, path: str) -> Iterator[Iterator[bytes]]:
        with closing(self._send_with_retries("GET", path, stream=True)) as response:
            yield response.iter_bytes()

    def _send_with_retries(self, method: str, path: str, stream: bool, **options: Any) -> httpx.Response:
        headers = {"Idempotency-Key": str(uuid.uuid4())} if method == "POST" else {}

        def send_request() -> httpx.Response:
            return self._send(self._http.build_request(method, path, headers=headers, **options), stream)

        # The timeout starts at the first failure, since an upload or a long poll may itself take longer.
        try:
            return send_request()
        except ServiceError as error:
            if not (self._retry_seconds and _is_retryable(error)):
                raise
        timeout = self._retry_seconds
        if not self._has_responded:
            timeout = min(timeout, _FIRST_CONNECTION_RETRY_SECONDS)
        return stamina.retry(on=_is_retryable, attempts=None, timeout=timeout, wait_jitter=0.1)(
            send_request
        )()

    def _send(self, request: httpx.Request, stream: bool) -> httpx.Response:
        try:
            response = self._http.send(request, stream=stream)
            self._has_responded = True
            if not response.is_success:
                raise _parse_error_response(response)
        except httpx.TransportError as error:
            raise ServiceError(
                f"cannot reach a Pointproof service at {self._http.base_url}: {error}"
            ) from None
        return response


def _is_retryable(error: BaseException) -> bool:
    return isinstance(error, ServiceError) and error.status in (None, *_RETRYABLE_STATUSES)


def _parse_error_response(response: httpx.Response) -> ServiceError:
    response.read()
    is_problem = response.headers.get("content-type") == "application/problem+json"
    detail = response.json()["detail"] if is_problem else f"{response.status_code} {response.text[:300]}"
    return ServiceError(detail, response.status_code)
