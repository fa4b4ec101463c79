"""The client's retry policy, against a mock transport."""

import httpx
import pytest

import pointproof


def make_client(responses, requests, **options):
    """Return a client whose requests are recorded, and get the statuses or exceptions in `responses`."""

    def handle_request(request):
        requests.append(request)
        if isinstance(response := next(responses), Exception):
            raise response
        return httpx.Response(response, json={})

    client = pointproof.Client("http://localhost", **options)
    client._transport._http._transport = httpx.MockTransport(handle_request)
    return client


def test_transient_failures_are_retried_with_the_same_idempotency_key_and_body():
    requests = []
    client = make_client(iter([503, httpx.ReadError("reset"), 429, 202]), requests)
    client._transport.request_json("POST", "/audits", json={"seed": 1})
    assert len(requests) == 4
    assert len({(request.headers["idempotency-key"], request.content) for request in requests}) == 1


@pytest.mark.parametrize(("status", "retry_seconds"), [(422, 60), (500, 60), (503, 0)])
def test_request_is_not_retried(status, retry_seconds):
    requests = []
    with pytest.raises(pointproof.ServiceError) as error:
        make_client(iter([status, 200]), requests, retry_seconds=retry_seconds).methods()
    assert (error.value.status, len(requests)) == (status, 1)


def test_last_error_is_raised_after_retry_seconds():
    with pytest.raises(pointproof.ServiceError, match="503"):
        make_client(iter([503] * 10 + [200]), [], retry_seconds=0.3).methods()
