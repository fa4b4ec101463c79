"""Certificates, named external sets and exports, through the client."""

from xml.etree import ElementTree

import numpy as np

from tests.factories import make_test_clouds


def test_certificate_is_about_the_whole_uploaded_cloud(service):
    cloud = make_test_clouds(5000)[0]  # more points than the model's card takes
    client = service.client
    original, shuffled = (
        client.certify(points, "partition:groups=8", seed=seed).wait().result
        for seed, points in enumerate([cloud, np.vstack([cloud[::-1], cloud[:50]])])
    )
    assert (original.label, original.input.points, original.certificate.votes) == ("chair", 5000, 8)
    assert shuffled.certificate == original.certificate


def test_named_sets_are_scored_beside_attacks_and_exported(service, tmp_path):
    clouds = make_test_clouds()
    clouds /= np.linalg.norm(clouds - clouds.mean(1, keepdims=True), axis=2).max(1)[:, None, None]
    for name, shift in {"clean": 0, "near": 0.005, "far": 0.25}.items():
        np.savez(tmp_path / f"{name}.npz", points=clouds + shift, labels=["chair", "table"])
    sets = {name: tmp_path / f"{name}.npz" for name in ("near", "far")}
    client = service.client
    job = client.audit(tmp_path / "clean.npz", attacks=["pgd:steps=1"], adversarial=sets, low_frequencies=[])
    budgets = {cell.variant: round(cell.measured_budget["linf"], 4) for cell in job.wait().result.cells}
    assert budgets["external(near)"] == 0.005
    assert budgets["external(far)"] == 0.25
    assert [entry.attacks for entry in job.result.robust_accuracy if entry.gated] == [
        ["pgd(steps=1)", "external(near)"]
    ]
    assert "| far (external) (measured linf 0.25, " in job.read("tables.md").decode()
    assert ElementTree.fromstring(job.read("junit.xml")).get("skipped") == "1"
    rescored = client.audit(clouds_from=job.id, low_frequencies=[]).wait()
    assert rescored.result.cells == job.result.cells
