"""The API in the test's process, for tests that also access its database."""

from fastapi.testclient import TestClient
from pointproof.app.main import create_app

from tests.service.deployment import MODEL


def create_test_client(settings, database):
    return TestClient(create_app(settings, database), "http://localhost", client=("127.0.0.1", 1))


def post_attack(api, content, name="a.ply"):
    spec = f'{{"model": "{MODEL}", "attack": "noise"}}'
    return api.post("/attacks", files={"file": (name, content)}, data={"spec": spec})
