"""Databases written by version 0.1.0 open with every result intact, and their unfinished jobs complete."""

import pytest
from pointproof.workers.runner import Runner

from tests.release.responses import parse_response

# Fields that depend on the clock, on the environment or on the executing version.
VOLATILE_JOB_FIELDS = {"started_at", "ended_at", "warnings", "torch", "device", "threads", "fused"}
# The attacks have changed since 0.1.0, so a resumed job's adversarial clouds may differ.
ATTACK_DEPENDENT_FIELDS = {"adversarial", "success", "distances", "input_distances"}
AUDIT_INVARIANTS = ("complete", "shapes", "shapes_sha256", "gate", "clean", "unreadable")
CELL_INVARIANTS = ("run", "source", "attack", "parameters", "budget", "model", "defense", "n", "correct")


def assert_contains(actual, expected, path, ignored_keys=(), tolerance=0):
    """Assert that every value in `expected` is in `actual`, whose objects may have additional keys."""
    if isinstance(expected, dict):
        assert isinstance(actual, dict), path
        for key in expected.keys() - ignored_keys:
            assert key in actual, f"{path}.{key} is missing"
            assert_contains(actual[key], expected[key], f"{path}.{key}", ignored_keys, tolerance)
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, (actual_item, expected_item) in enumerate(zip(actual, expected, strict=True)):
            assert_contains(actual_item, expected_item, f"{path}[{index}]", ignored_keys, tolerance)
    else:
        assert actual == pytest.approx(expected, abs=tolerance), path


def select_fields(document, keys):
    return {key: document[key] for key in keys}


def assert_audit_matches(actual, expected, name):
    cells = [select_fields(cell, CELL_INVARIANTS) for cell in expected["cells"]]
    assert_contains(actual, select_fields(expected, AUDIT_INVARIANTS) | {"cells": cells}, name)
    assert_contains(actual["provenance"], expected["provenance"], name, {"workers"})
    if "rescoring" in name:
        assert_contains(actual["cells"], expected["cells"], name, tolerance=1e-4)
    if expected["verdict"]:
        # The stored plan lacks the `auto` attack, which a pass now requires.
        assert (expected["verdict"]["outcome"], actual["verdict"]["outcome"]) == ("pass", "inconclusive"), (
            name
        )


def test_every_response_and_download_is_unchanged(release):
    assert len(release.responses) > 100
    for url, expected in release.responses.items():
        assert_contains(parse_response(release.api.get(url)), expected, url, {"seconds_left"})


def test_stored_key_is_still_required(release):
    del release.api.headers["Authorization"]
    assert release.api.get(release.job_urls["attack"]).status_code == 401


def test_unfinished_jobs_complete(release):
    for name in release.completed_jobs:
        if name.startswith("canceled"):
            release.api.post(f"{release.job_urls[name]}/resume").raise_for_status()
    runner = Runner(release.settings, "worker")
    while runner.run_next_task():
        pass
    runner.database.engine.dispose()

    for name, expected in release.completed_jobs.items():
        actual = release.api.get(release.job_urls[name]).json()
        assert actual["status"] == "succeeded", (name, actual["error"])
        if expected["kind"] == "audit":
            assert_audit_matches(actual["result"], expected["result"], name)
        else:
            expected["result"].get("provenance", {}).pop("version", None)
            assert_contains(actual, expected, name, VOLATILE_JOB_FIELDS | ATTACK_DEPENDENT_FIELDS, 1e-4)

    for name in "running-audit", "canceled-partial-audit":
        url = f"{release.job_urls[name]}/samples?limit=500"
        samples = {
            (sample["position"], sample["run"]): sample for sample in release.api.get(url).json()["items"]
        }
        stored_samples = release.responses[url]["items"]
        assert 0 < len(stored_samples) < len(samples)
        for sample in stored_samples:
            assert_contains(samples[sample["position"], sample["run"]], sample, name)


def test_stored_models_datasets_and_clouds_serve_new_audits(release):
    audit_id = release.job_urls["audit"].removeprefix("/audits/")
    specs = {
        "rescoring-audit": {"clouds_from": audit_id, "models": ["graph"], "low_frequencies": []},
        "audit": {
            "dataset": "furniture",
            "models": ["checkpoint"],
            "attacks": ["noise"],
            "low_frequencies": [8],
        },
    }
    for name in release.completed_jobs:
        release.api.post(f"{release.job_urls[name]}/cancel")
    runner = Runner(release.settings, "worker")
    for name, spec in specs.items():
        url = release.api.post("/audits", json=spec).raise_for_status().headers["Location"]
        while runner.run_next_task():
            pass
        expected = release.responses[release.job_urls[name]]["result"]
        keys = ("shapes_sha256", "clean", "cells") if "clouds_from" in spec else ("shapes_sha256", "clean")
        assert_contains(release.api.get(url).json()["result"], select_fields(expected, keys), name, (), 1e-4)
    runner.database.engine.dispose()


def test_saved_baseline_is_refused_for_lacking_the_auto_attack(release):
    stored_spec = release.responses[release.job_urls["baseline-audit"]]["spec"]
    response = release.api.post("/audits", json=stored_spec)
    assert response.status_code == 422
    assert "`auto`" in response.json()["detail"]
