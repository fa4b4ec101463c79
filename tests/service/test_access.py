import csv
import io
import json
import re
import zipfile

import httpx
import pytest
import uvicorn
from fastapi.testclient import TestClient

import pointproof
from pointproof import service as service_module
from pointproof import zoo
from pointproof.settings import Settings
from pointproof.store.database import open_database
from tests.service.conftest import open_deployment
from tests.service.deployment import MODEL
from tests.service.servers import wait_until
from tests.store.local import create_test_client

PUBLIC_PATHS = {"/health", "/ready"}
OPERATOR_KEY = "operator-" + "k" * 16
QUERIES = {"/audits/{job_id}/cell-shapes": "?metric=clean_accuracy&model=hers"}
OPTIONAL_OUTPUTS = ("mesh", "frames", "/corruptions/", ".npz", ".zip")
MARKUP = '=1+1"><img src=x onerror=alert(1)>'


def build_auth_headers(key):
    return {"Authorization": f"Bearer {key}"}


def create_key(service, owner):
    return service.run_command("keys", "create", owner).stdout.strip()


@pytest.fixture(scope="module")
def secured_service(request):
    """A service with two owners."""
    with open_deployment(request, "embedded", POINTPROOF_OPERATOR_KEY=OPERATOR_KEY) as service:
        service.keys = {owner: create_key(service, owner) for owner in ("ada", "bob")}
        with pointproof.Client(service.url, service.keys["ada"]) as service.ada:
            yield service


@pytest.fixture(scope="module")
def ada_job_ids(secured_service, chair_file, tmp_path_factory):
    """The id of one job of each kind, owned by ada. A class and a file have HTML in their names."""
    ada, classes = secured_service.ada, list(zoo.get_zoo_card(MODEL).classes)
    classes[classes.index("chair")] = MARKUP
    ada.add_model(zoo.get_zoo_directory(MODEL), name="hers", classes=classes, description=MARKUP)
    with zipfile.ZipFile(path := tmp_path_factory.mktemp("sets") / "private.zip", "w") as archive:
        archive.writestr(f"{MARKUP}/{MARKUP}.ply", chair_file.read_bytes())
        archive.writestr(f"{MARKUP}/{MARKUP}.off", MARKUP)
    ada.audit(path, "hers", attacks=[{"name": "pgd", "epsilon": 0.1, "steps": 5}], low_frequencies=[]).wait()
    ada.attack(chair_file, model="hers", attack="noise").wait()
    ada.predict(chair_file, model="hers").wait()
    return {
        f"{kind}s": next(ada.jobs(kind)).id for kind in ("attack", "prediction", "audit", "dataset", "model")
    }


def iterate_routes(service, ids):
    """Yield (method, template, path) for each route in the OpenAPI document, with the job ids in `ids`."""
    for template, methods in service.http.get("/openapi.json").json()["paths"].items():
        values = {"job_id": ids.get(template.split("/")[1]), "format": "ply", "position": 0, "run": 1}
        values |= {"reference": "hers", "model": "hers", "index": 0, "frame": 0}
        yield from (
            (method, template, template.format(**values) + QUERIES.get(template, "")) for method in methods
        )


def test_every_route_requires_a_key_and_hides_other_owners_jobs(secured_service, ada_job_ids):
    protected_routes = [
        route
        for route in iterate_routes(secured_service, ada_job_ids)
        if route[1] not in {*PUBLIC_PATHS, "/metrics"}
    ]
    assert len(protected_routes) > 40
    for method, template, path in protected_routes:
        for headers in {}, build_auth_headers("pp_00000000_unknown"):
            response = secured_service.http.request(method, path, headers=headers)
            assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer"), path
        bob_response = secured_service.http.request(
            method, path, headers=build_auth_headers(secured_service.keys["bob"])
        )
        if "{job_id}" in template or "{reference}" in template:
            assert bob_response.status_code == 404, path
        else:
            assert not any(private in bob_response.text for private in (*ada_job_ids.values(), '"hers"')), (
                path
            )
        if method == "get":
            ada_response = secured_service.http.get(
                path, headers=build_auth_headers(secured_service.keys["ada"])
            )
            # Her jobs have no meshes, sequences or corruptions, which is another refusal than bob's.
            is_optional = any(part in template for part in OPTIONAL_OUTPUTS)
            is_absent = (
                is_optional and ada_response.is_client_error and ada_response.text != bob_response.text
            )
            assert ada_response.status_code == 200 or is_absent, (path, ada_response.text)


def test_spec_cannot_reference_other_owners_resources(secured_service, ada_job_ids, chair_file):
    with pointproof.Client(secured_service.url, secured_service.keys["bob"]) as bob:
        for send_request, cause in [
            (lambda: bob.predict(chair_file, model="hers"), "no model called"),
            (lambda: bob.attack(chair_file, model=MODEL, transfer_to=["hers@1"]), "no model called"),
            (lambda: bob.audit("private", MODEL), "no dataset called 'private'; there are: none"),
            (lambda: bob.audit(clouds_from=ada_job_ids["audits"]), "no audit with the id"),
        ]:
            with pytest.raises(pointproof.ServiceError, match=cause):
                send_request()
    assert (
        secured_service.http.get(
            "/models/hers", headers=build_auth_headers(secured_service.keys["bob"])
        ).status_code
        == 404
    )


def test_idempotency_keys_are_scoped_to_the_owner(secured_service, chair_file):
    def post_prediction(key):
        headers = build_auth_headers(key) | {"Idempotency-Key": "same"}
        return secured_service.post_file(
            "/predictions", "a.ply", chair_file.read_bytes(), {"model": MODEL}, headers=headers
        )

    assert len({post_prediction(key).json()["id"] for key in secured_service.keys.values()}) == 2


def test_authentication_precedes_reading_the_body(secured_service):
    assert secured_service.send_headers_only("/datasets", 2**30).status_code == 401


def test_revoked_key_is_rejected_and_other_keys_stay_valid(secured_service, ada_job_ids):
    key, path = create_key(secured_service, "ada"), f"/attacks/{ada_job_ids['attacks']}"
    assert secured_service.http.get(path, headers=build_auth_headers(key)).status_code == 200
    assert secured_service.run_command("keys", "revoke", key.split("_")[1]).returncode == 0
    assert secured_service.http.get(path, headers=build_auth_headers(key)).status_code == 401
    assert (
        secured_service.http.get(path, headers=build_auth_headers(secured_service.keys["ada"])).status_code
        == 200
    )


def test_names_are_escaped_in_html_csv_and_headers(secured_service, ada_job_ids, chair_file):
    audit = secured_service.ada.job("audit", ada_job_ids["audits"])
    report = audit.read("report.html").decode()
    assert "&lt;img src=x" in report
    assert "<img src=x" not in report
    cells = [cell for row in csv.reader(io.StringIO(audit.read("results.csv").decode())) for cell in row]
    assert "hers" in cells
    assert not any(cell.startswith("=") for cell in cells)

    headers, name = build_auth_headers(secured_service.keys["ada"]), '..\\up/a";\r\nSet-Cookie: x=1.ply'
    spec = {"model": "hers", "attack": "noise"}
    accepted = secured_service.post_file("/attacks", name, chair_file.read_bytes(), spec, headers=headers)
    assert accepted.json()["filename"].startswith('a";')
    secured_service.ada.job("attack", accepted.json()["id"]).wait()
    download = secured_service.http.get(f"{accepted.headers['location']}/adversarial.ply", headers=headers)
    assert download.headers["content-disposition"] == 'attachment; filename="adversarial.ply"'
    assert "set-cookie" not in {*accepted.headers, *download.headers}


def test_logs_are_json_with_job_ids_and_keys_are_never_stored(secured_service, ada_job_ids):
    key = secured_service.keys["ada"]
    secured_service.http.get("/misplaced", params={"api_key": key})
    wait_until(lambda: any(line.get("path") == "/misplaced" for line in secured_service.read_log_records()))
    lines = [json.loads(line) for line in secured_service.log_path.read_text().split("\n")[:-1]]
    messages = [line["message"] for line in lines if line.get("job") == ada_job_ids["attacks"]]
    assert sorted(messages) == ["job accepted", "task done", "task started"]
    secret = key.split("_", 2)[2].encode()
    assert not any(
        secret in path.read_bytes() for path in secured_service.directory.iterdir() if path.is_file()
    )


def test_only_the_operator_reads_metrics_and_reads_nothing_else(secured_service):
    def get_status(path, key):
        return secured_service.http.get(path, headers=build_auth_headers(key)).status_code

    assert secured_service.http.get("/metrics").status_code == 401
    assert get_status("/metrics", secured_service.keys["bob"]) == 403
    assert get_status("/metrics", OPERATOR_KEY) == 200
    assert get_status("/attacks", OPERATOR_KEY) == 401


def test_metrics_report_queue_depth_task_durations_and_failures(secured_service, ada_job_ids, chair_file):
    def read_metrics():
        text = secured_service.http.get("/metrics", headers=build_auth_headers(OPERATOR_KEY)).text
        return {name: float(value) for name, value in re.findall(r"^pointproof_(\S+) (\S+)$", text, re.M)}

    with pytest.raises(pointproof.JobFailedError):
        secured_service.ada.attack(chair_file, model=MODEL, target="chair").wait()
    long_jobs = [
        secured_service.ada.attack(chair_file, model=MODEL, attack={"name": "pgd", "steps": 100_000})
        for _ in range(3)
    ]
    wait_until(lambda: long_jobs[0].refresh().status == "running")
    metrics = read_metrics()
    for job in reversed(long_jobs):
        job.cancel()
    assert (metrics["queue_depth"], metrics["tasks_running"]) in [(2, 1), (3, 0)]  # they take turns
    assert metrics['jobs{kind="attack",status="failed"}'] == metrics['tasks_done{kind="model"}'] == 1
    assert metrics['task_seconds{kind="audit"}'] > 0
    assert read_metrics()["queue_depth"] == 0


@pytest.fixture
def keyless_api():
    settings = Settings()
    return create_test_client(settings, open_database(settings))


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "[::1]:8000", "Origin": "http://[::1]:8000"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "localhost.example"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        (build_auth_headers("unknown"), 401),
    ],
)
def test_keyless_service_accepts_only_same_origin_requests(keyless_api, headers, status):
    assert keyless_api.get("/attacks", headers=headers).status_code == status


def test_keyless_service_rejects_remote_clients(keyless_api):
    remote = TestClient(keyless_api.app, "http://localhost", client=("192.0.2.1", 1))
    assert remote.get("/attacks").status_code == 403


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "a-host-name"])
def test_non_loopback_bind_requires_keys(host, monkeypatch):
    monkeypatch.setattr(service_module, "configure_logs", lambda level: None)
    monkeypatch.setattr(uvicorn.Server, "run", lambda self: pytest.fail("the server started"))
    with pytest.raises(pointproof.InputError, match="needs API keys"):
        service_module.serve(Settings(), host, 0)


def test_private_service_rejects_other_clients():
    with service_module.start_private_service() as client:
        assert list(client.jobs("attack")) == []
        address = client._transport._http.base_url
        assert httpx.get(address.join("/attacks"), trust_env=False).status_code == 401
