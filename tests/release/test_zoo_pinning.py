"""Stored jobs and baselines, after a release has replaced the weights of the zoo models that they pin.

`data/zoo.json` holds each zoo model as version 0.1.0 stored it in a plan.
"""

import io
import json
import shutil
import zipfile
from types import SimpleNamespace

import pytest
import safetensors.torch
from pointproof.workers.runner import Runner

from pointproof import zoo
from pointproof.analysis.summary import Summary
from pointproof.errors import InputError, PointproofError
from pointproof.planning.planner import plan_rescoring, resolve_zoo_model
from pointproof.planning.plans import ModelVersion
from pointproof.settings import Settings
from pointproof.specs.files import load_audit_options
from pointproof.specs.jobs import AuditOptions
from pointproof.store.database import open_database
from tests.analysis.factories import make_samples
from tests.planning.factories import MODEL, OTHER_MODEL, plan_test_audit
from tests.release.conftest import DATA_DIRECTORY
from tests.release.responses import parse_response
from tests.store.local import create_test_client

AUDIT = {
    "dataset": "furniture",
    "models": ["trained"],
    "attacks": ["pgd:steps=2"],
    "low_frequencies": [],
    "batch_size": 4,
}
OLD_DIGEST = "0123456789abcdef" * 4


def clear_zoo_caches():
    zoo.list_zoo_cards.cache_clear()
    zoo.compute_zoo_digest.cache_clear()


def replace_weights(name):
    path = zoo.get_zoo_directory(name) / zoo.WEIGHTS_FILENAME
    state = safetensors.torch.load(path.read_bytes())
    state["head.out.linear.weight"] *= 2
    path.write_bytes(safetensors.torch.save(state))


@pytest.fixture
def small_zoo(tmp_path, monkeypatch):
    """A zoo whose only model is `trained`."""
    shutil.copytree(DATA_DIRECTORY / "model", tmp_path / "zoo/trained")
    monkeypatch.setattr(zoo, "get_zoo_directory", lambda name="": tmp_path / "zoo" / name)
    clear_zoo_caches()
    yield
    clear_zoo_caches()


@pytest.fixture
def service(small_zoo, furniture, tmp_path):
    settings = Settings(home=tmp_path)
    database = open_database(settings)
    api = create_test_client(settings, database)

    def run_tasks(task_count=1000):
        runner = Runner(settings, "worker")
        for _ in range(task_count):
            if not runner.run_next_task():
                break
        runner.database.engine.dispose()

    def run_audit(spec, task_count=1000):
        url = api.post("/audits", json=spec).raise_for_status().headers["Location"]
        run_tasks(task_count)
        return url

    with zipfile.ZipFile(archive := io.BytesIO(), "w") as writer:
        for path in furniture.glob("*/*.ply"):
            writer.write(path, path.relative_to(furniture))
    api.post("/datasets", files={"file": ("furniture.zip", archive.getvalue())}).raise_for_status()
    run_tasks()
    yield SimpleNamespace(api=api, run_tasks=run_tasks, run_audit=run_audit)
    database.engine.dispose()


def test_zoo_models_pinned_by_the_release_still_parse():
    stored_versions = json.loads((DATA_DIRECTORY / "zoo.json").read_text())
    assert len(stored_versions) == 13
    for stored in stored_versions:
        card = ModelVersion.model_validate(stored).card.model_dump(mode="json")
        assert card["architecture"].items() >= stored["card"]["architecture"].items()


def test_finished_audit_stays_readable_and_its_clouds_can_be_rescored(service):
    url, old_digest = service.run_audit(AUDIT), zoo.compute_zoo_digest("trained")
    files = "report.html", "results.csv", "adversarial.npz", "samples", "samples/0/1/adversarial.ply"
    urls = [url, *(f"{url}/{file}" for file in files)]
    expected = [parse_response(service.api.get(url)) for url in urls]
    replace_weights("trained")
    clear_zoo_caches()
    assert [parse_response(service.api.get(url)) for url in urls] == expected

    rescoring = {"clouds_from": url.removeprefix("/audits/"), "low_frequencies": []}
    response = service.api.post("/audits", json=rescoring)
    assert response.status_code == 422
    assert "Set `models`" in response.json()["detail"]

    rescored_url = service.run_audit(rescoring | {"models": ["trained"]})
    result, old_name = service.api.get(rescored_url).json()["result"], f"trained@{old_digest[:8]}"
    assert [(cell["source"], cell["model"]) for cell in result["cells"]] == [(old_name, "trained")]
    assert [entry["white_box"] for entry in result["robust_accuracy"]] == [False]
    assert {name: used["weights_sha256"] for name, used in result["provenance"]["models"].items()} == {
        old_name: old_digest,
        "trained": zoo.compute_zoo_digest("trained"),
    }
    assert old_name in service.api.get(f"{rescored_url}/report.html").text


@pytest.mark.parametrize("is_restarted", [True, False], ids=["restarted", "upgraded-while-running"])
def test_unfinished_audit_fails_and_keeps_its_samples(service, is_restarted):
    url, old_digest = service.run_audit(AUDIT, task_count=2), zoo.compute_zoo_digest("trained")
    samples = service.api.get(f"{url}/samples").json()["items"]
    assert samples
    replace_weights("trained")
    if is_restarted:
        clear_zoo_caches()
    for _ in range(2):
        service.run_tasks()
        job = service.api.get(url).json()
        assert job["status"] == "failed"
        assert f"'trained' at weights_sha256 {old_digest}" in job["error"]
        assert service.api.get(f"{url}/samples").json()["items"] == samples
        service.api.post(f"{url}/resume").raise_for_status()


def test_model_removed_from_the_zoo_is_named():
    with pytest.raises(PointproofError, match="'removed'"):
        zoo.read_pinned_weights("removed", OLD_DIGEST)


def plan_with_old_weights(name, **fields):
    plan = plan_test_audit(**fields)
    old_version = plan.model_versions[name].model_copy(update={"weights_sha256": OLD_DIGEST})
    return plan.model_copy(update={"model_versions": plan.model_versions | {name: old_version}})


@pytest.mark.parametrize("models", [[], [MODEL]])
@pytest.mark.parametrize("defenses", [[], ["dup-net"]])
def test_rescoring_uses_the_current_weights_of_a_defense(models, defenses):
    network = "pu-net-modelnet10"
    source_plan = plan_with_old_weights(network, attacks=["pgd"], defenses=["dup-net"], gate="linf:0.01")
    options = AuditOptions(defenses=defenses, gate="linf:0.01")
    plan = plan_rescoring(options, models, source_plan, resolve_zoo_model)
    assert plan.model_versions[network] == resolve_zoo_model(network)
    assert [run.through is not None for run in plan.runs if run.always_computed] == [bool(defenses)]


@pytest.mark.parametrize(
    ("replaced", "fields", "is_refused"),
    [
        (MODEL, {}, False),
        (OTHER_MODEL, {"transfer_to": [OTHER_MODEL]}, False),
        (OTHER_MODEL, {"sources": [MODEL, OTHER_MODEL]}, True),
        ("convonet-modelnet40", {"defenses": ["convonet-opt"]}, True),
        ("autoencoder-modelnet40", {"attacks": ["advpc"], "gate": "point-l2:0.18"}, True),
        ("autoencoder-modelnet40", {"attacks": ["advpc"]}, False),
    ],
)
def test_baseline_is_refused_only_if_replaced_weights_attack_or_defend_the_model(
    replaced, fields, is_refused
):
    fields = {"limit": 10, "attacks": ["pgd"], "gate": "linf:0.01"} | fields
    plan = plan_with_old_weights(replaced, **fields)
    result = Summary(plan, make_samples(plan, lambda *cell: 2)).build_result(complete=True)
    fields |= load_audit_options({"baseline": result})
    if is_refused:
        with pytest.raises(InputError, match=f"other weights of the zoo's {replaced}"):
            plan_test_audit(**fields)
    else:
        assert plan_test_audit(**fields).baseline.provenance.models[replaced].weights_sha256 == OLD_DIGEST
