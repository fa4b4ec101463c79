"""Whole audits of a zoo model."""

import numpy as np

import pointproof
from tests.planning.factories import MODEL


def test_survivors_only_suite_attacks_still_robust_shapes(furniture, tmp_path):
    (tmp_path / "mine.toml").write_text(
        'name = "mine"\nversion = 2\nsurvivors_only = true\ngate = { kind = "linf", size = 0.1 }\n'
        '[[attacks]]\nname = "pgd"\nepsilon = 0.1\nsteps = [1, 10]\n'
    )
    report = pointproof.audit(MODEL, furniture, suite=tmp_path / "mine.toml", limit=6, low_frequencies=[])
    first, second, control = report.cells
    assert (report.provenance.suite, first.n, control.n) == ("mine@2", 6, 6)
    assert (second.n, second.asr) == (6 - first.fooled, None)
    assert report.robust_accuracy[0].accuracy.count == second.n - second.also_broken < second.n


def test_targeted_drop_audit_saves_every_format(furniture, tmp_path):
    attacks = [{"name": "drop", "epsilon": 100, "steps": 4}]
    report = pointproof.audit(MODEL, furniture, attacks=attacks, limit=2, target="random")
    assert report.cells[0].targeted.of == report.clean[0].accuracy.count > 0
    assert report.clean[0].low_frequency[100].of == 2
    for suffix in "html", "csv", "json", "npz":
        report.save(tmp_path / f"audit.{suffix}")
    archive, kept_indices = np.load(tmp_path / "audit.npz"), list(report.samples())[-1].kept
    assert np.array_equal(archive["points"][-1, : len(kept_indices)], archive["clean"][-1, kept_indices])
    assert np.isnan(archive["points"][-1, len(kept_indices) :]).all()
