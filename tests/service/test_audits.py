import csv
import io
import json
import shutil

import numpy as np
import pytest

import pointproof
from pointproof import zoo
from tests.service.deployment import MODEL
from tests.service.servers import wait_until

GRID = {
    "attacks": [{"name": "pgd", "epsilon": [0.001, 0.1], "steps": 8}],
    "transfer_to": ["pointnet-modelnet40-aug"],
    "defenses": ["sor"],
    "batch_size": 4,
    "low_frequencies": [],
}


@pytest.fixture(scope="session")
def audit(service, furniture):
    return service.client.audit(furniture, MODEL, **GRID).wait()


def test_audit_scores_the_full_grid_and_lists_unreadable_shapes(audit):
    result = audit.result
    assert (result.complete, result.shapes, len(result.cells)) == (True, 12, 2 * 2 * 2)
    assert [entry.name for entry in result.unreadable] == ["table/torn.off"]
    weak, strong = (cell for cell in result.cells if (cell.model, cell.defense) == (MODEL, None))
    assert (weak.attack, weak.n, weak.correct) == ("pgd", 12, strong.correct)
    assert weak.asr < 0.3
    fooled = list(audit.samples(run=strong.run, success=True, model=MODEL))
    assert strong.asr == len(fooled) / strong.correct > 0.5
    assert len({(sample.position, sample.run) for sample in audit.samples(limit=5)}) == 12 * 3


def test_service_and_library_produce_equal_cells(audit, furniture):
    assert pointproof.audit(MODEL, furniture, **GRID).cells == audit.result.cells


def test_exports_match_the_result(service, audit):
    rows = list(csv.DictReader(io.StringIO(audit.read("results.csv").decode())))
    assert [(row["model"], int(row["fooled"])) for row in rows] == [
        (cell.model, cell.fooled) for cell in audit.result.cells
    ]
    clouds, last = np.load(io.BytesIO(audit.read("adversarial.npz"))), list(audit.samples())[-1]
    assert clouds["points"].shape == clouds["clean"].shape == (24, 1024, 3)
    assert (clouds["names"][-1], clouds["labels"][-1]) == (last.name, "table")
    assert np.array_equal(
        np.load(io.BytesIO(audit.read("samples/11/2/adversarial.npy"))), clouds["points"][-1]
    )
    actual = service.client.predict(clouds["points"][-1], model=MODEL).wait().result.undefended
    # An audit scores in batches, which changes float32 rounding.
    assert [(score.label, score.confidence) for score in actual.top] == [
        (score.label, pytest.approx(score.confidence, abs=1e-5))
        for score in last.source_evaluation.adversarial.top
    ]
    assert "torn.off" in audit.read("report.html").decode()


def test_clouds_from_rescores_without_attacking(service, audit):
    service.client.add_model(zoo.get_zoo_directory(MODEL), name="later")
    rescored = service.client.audit(clouds_from=audit.id, models=[MODEL, "later"], low_frequencies=[]).wait()

    def select_cells(job, model):
        return [cell for cell in job.result.cells if (cell.model, cell.defense) == (model, None)]

    assert select_cells(rescored, MODEL) == select_cells(audit, MODEL)
    assert [cell.fooled for cell in select_cells(rescored, "later")] == [
        cell.fooled for cell in select_cells(audit, MODEL)
    ]
    assert rescored.read("samples/3/2/adversarial.ply") == audit.read("samples/3/2/adversarial.ply")


def test_external_adversarial_clouds_are_scored(service, audit, tmp_path):
    clouds = np.load(io.BytesIO(audit.read("adversarial.npz")))
    strong = clouds["runs"] == 2
    for name, key in ("clean", "clean"), ("external", "points"):
        np.savez(
            tmp_path / name,
            points=clouds[key][strong],
            labels=clouds["labels"][strong],
            names=clouds["names"][strong],
        )
    [cell] = (
        service.client.audit(tmp_path / "clean.npz", MODEL, adversarial=tmp_path / "external.npz")
        .wait()
        .result.cells
    )
    assert (cell.attack, cell.fooled) == ("external", audit.result.cells[4].fooled)
    assert cell.distances.l2 == pytest.approx(audit.result.cells[4].distances.l2)


def test_shapes_are_deduplicated_and_survive_dataset_deletion(service, audit, furniture):
    def count_blobs():  # after the archives have been garbage-collected
        wait_until(lambda: not service.fetch_rows("SELECT 1 FROM blobs WHERE free_after IS NOT NULL"))
        return service.fetch_rows("SELECT count(*) FROM blobs")

    initial_count = count_blobs()
    dataset = service.client.add_dataset(furniture, "duplicate").wait()
    assert (dataset.result.classes, dataset.result.shapes) == ({"Chair": 6, "table": 6}, 12)
    assert count_blobs() == initial_count
    job = service.client.audit("duplicate", MODEL, attacks=["noise"], limit=4, low_frequencies=[])
    dataset.delete()
    assert {name: counts.n for name, counts in job.wait().result.cells[0].classes.items()} == {
        "chair": 2,
        "table": 2,
    }


def test_attack_has_priority_over_an_audit_that_is_canceled_and_resumed(service, audit, chair_file):
    slow_options = GRID | {"attacks": [{"name": "pgd", "steps": 30}], "batch_size": 1}
    job = service.client.audit(audit.job.spec["dataset"], MODEL, **slow_options)
    wait_until(lambda: job.refresh().result.cells)
    service.client.attack(chair_file, attack="noise").wait()
    partial = job.cancel().refresh().result
    assert (job.status, partial.complete) == ("canceled", False)
    assert 0 < partial.cells[0].n < 12
    assert job.resume().wait().result.cells[0].n == 12


def test_wrong_axes_fail_the_audit_before_any_attack(service, audit):
    job = service.client.audit(audit.job.spec["dataset"], MODEL, up="y", low_frequencies=[])
    with pytest.raises(pointproof.JobFailedError, match='The likely cause is the axes: with "up": "z"'):
        job.wait()
    assert job.refresh().result.cells == []


def test_unknown_classes_are_listed(service, audit):
    classes = [f"thing {index}" for index in range(40)]
    service.client.add_model(zoo.get_zoo_directory(MODEL), name="things", classes=classes)
    with pytest.raises(pointproof.ServiceError, match="things lacks: Chair, table"):
        service.client.audit(audit.job.spec["dataset"], "things")


def test_csv_manifest_is_uploaded_with_its_files(service, chair_file, tmp_path):
    shutil.copy(chair_file, tmp_path / "a.ply")
    (tmp_path / "listed.csv").write_text("path,label\na.ply,chair\nmissing.ply,table\n")
    result = service.client.add_dataset(tmp_path / "listed.csv").wait().result
    assert (result.name, result.classes, len(result.unreadable)) == ("listed", {"chair": 1}, 1)


@pytest.mark.parametrize("path", ["tset.zip", "data/tset.zip"])
def test_mistyped_path_is_reported_as_a_missing_file(service, path):
    with pytest.raises(pointproof.PointproofError, match=r"(?i)no such file"):
        service.client.audit(path, MODEL)


def test_gate_exit_codes_distinguish_pass_fail_inconclusive_and_error(service, audit, furniture, tmp_path):
    dataset_directory = tmp_path / "whole"  # twelve shapes that the model classifies confidently
    for chair in shutil.copytree(furniture / "Chair", dataset_directory / "chair").glob("Chair*"):
        shutil.copy(chair, chair.with_name(f"again_{chair.name}"))
    # Few points, since each verdict runs `auto` to the end on every robust shape.
    service.client.add_model(zoo.get_zoo_directory(MODEL), name="gated", points=128, point_range=(128, 128))
    (tmp_path / "spec.toml").write_text("low_frequencies = []")

    def run_gate(data, epsilon, *options):
        attack = f"pgd:epsilon={epsilon},steps=4"
        common = [
            "--model",
            "gated",
            "--attack",
            attack,
            "--spec",
            tmp_path / "spec.toml",
            "--url",
            service.url,
        ]
        return service.run_command("audit", data, *common, *options)

    passed = run_gate(
        dataset_directory,
        0.001,
        "--min-robust-accuracy",
        0.7,
        "--report",
        tmp_path / "r.html",
        "-o",
        tmp_path / "a.json",
    )
    assert (passed.returncode, passed.stdout.splitlines()[-1][:4]) == (0, "PASS"), passed.stderr
    assert (tmp_path / "r.html").stat().st_size > 1000
    assert run_gate("whole", 0.15, "--min-robust-accuracy", 0.7).returncode == 1
    inconclusive = run_gate("whole", 0.001, "--min-robust-accuracy", 0.9, "--json")
    assert (
        inconclusive.returncode,
        json.loads(inconclusive.stdout)["result"]["verdict"]["shapes_needed"],
    ) == (3, 35)
    assert run_gate(audit.job.spec["dataset"], 0.001, "--min-robust-accuracy", 0.1).returncode == 3
    assert run_gate("whole", 0.001, "--baseline", tmp_path / "a.json").returncode == 0
    other = run_gate("whole", 0.001, "--baseline", tmp_path / "a.json", "--limit", 5)
    assert other.returncode == 2
    assert "the baseline audited other shapes" in other.stderr
