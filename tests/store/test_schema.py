"""Schemathesis generates valid and invalid requests from the OpenAPI document, and checks the responses."""

import io
import json
import os

import hypothesis
import hypothesis.strategies as st
import numpy as np
import schemathesis
from pointproof.workers.runner import Runner
from schemathesis import GenerationMode, checks

from pointproof import zoo
from tests.factories import make_test_clouds
from tests.service.deployment import MODEL
from tests.store.local import create_test_client, post_attack

EXAMPLE_COUNT = int(os.environ.get("SCHEMATHESIS_EXAMPLES", "8"))
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
]


def create_finished_jobs(api, runner, chair_file):
    """Return the id of a succeeded job of each kind."""

    def finish_job(accepted):
        while runner.run_next_task():
            pass
        assert api.get(accepted.headers["location"]).json()["status"] == "succeeded"
        return accepted.json()["id"]

    def upload_file(path, name, content, spec):
        return finish_job(api.post(path, files={"file": (name, content)}, data={"spec": json.dumps(spec)}))

    np.savez(dataset := io.BytesIO(), points=make_test_clouds(), labels=["chair", "table"])
    card = zoo.get_zoo_card(MODEL).model_dump(mode="json") | {"name": "mine"}
    audit = {"dataset": "set", "models": [MODEL], "attacks": ["noise"], "check_accuracy": False}
    return {
        "attacks": finish_job(post_attack(api, chair_file.read_bytes())),
        "predictions": upload_file("/predictions", "a.ply", chair_file.read_bytes(), {"model": MODEL}),
        "models": upload_file(
            "/models", "w", (zoo.get_zoo_directory(MODEL) / zoo.WEIGHTS_FILENAME).read_bytes(), card
        ),
        "datasets": upload_file("/datasets", "set.npz", dataset.getvalue(), {}),
        "audits": finish_job(api.post("/audits", json=audit | {"low_frequencies": []})),
    }


def test_no_request_gets_a_5xx_or_a_response_outside_the_schema(settings, database, chair_file):
    settings = settings.model_copy(update={"api_key": "k" * 16})
    api, auth_headers = (
        create_test_client(settings, database),
        {"Authorization": f"Bearer {settings.api_key}"},
    )
    api.headers.update(auth_headers)
    ids, statuses = create_finished_jobs(api, Runner(settings, "worker"), chair_file), set()
    schema = schemathesis.openapi.from_asgi("/openapi.json", api.app)
    selected_checks = [getattr(checks, name) for name in CHECKS]

    def substitute_real_ids(case):
        """Random ids and names find nothing, so half of the requests get real ones."""
        real_values = {"job_id": ids.get(case.path.split("/")[1]), "position": 0, "run": 1}
        case.path_parameters |= {
            name: real_values[name] for name in real_values.keys() & case.path_parameters.keys()
        }
        if case.path == "/audits" and isinstance(case.body, dict):
            case.body |= {"dataset": "set", "models": [MODEL], "clouds_from": None, "adversarial": None}

    operations = [result.ok() for result in schema.get_all_operations()]
    for operation in sorted(operations, key=lambda operation: operation.method == "delete"):
        cases = st.one_of([operation.as_strategy(generation_mode=mode) for mode in GenerationMode])

        @hypothesis.given(cases, st.booleans())
        @hypothesis.settings(max_examples=EXAMPLE_COUNT, suppress_health_check=list(hypothesis.HealthCheck))
        def check_operation(case, uses_real_ids):
            if uses_real_ids:
                substitute_real_ids(case)
            statuses.add(case.call_and_validate(headers=auth_headers, checks=selected_checks).status_code)

        check_operation()
    assert statuses >= {200, 202, 204, 404, 409, 422}
