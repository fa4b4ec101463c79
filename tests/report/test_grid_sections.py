import numpy as np
import pytest
import torch

import pointproof
from pointproof.report.grid_sections import build_grid_sections
from tests.attacks.models import TinyClassifier

SUITE = {
    "name": "rounds",
    "version": 1,
    "attacks": ["pgd:steps=1,epsilon=0.02,0.1"],
    "gate": "linf:0.1",
    "survivors_only": True,
    "adaptive": False,
}


@pytest.fixture(
    scope="module", params=[{"attacks": "pgd:steps=2,epsilon=0.02,0.2", "target": "random"}, {"suite": SUITE}]
)
def report(request):
    """An audit in which some shapes are wrong when clean, and the defense alone changes others."""
    models = [TinyClassifier(), TinyClassifier()]
    with torch.no_grad():
        for model, offset in zip(models, (0, 0.01), strict=True):
            model.out.bias.copy_(torch.tensor([offset, 0, 0, 0]) - model.out.weight @ model.points.bias.sin())
    clouds = np.random.default_rng(0).normal(size=(24, 32, 3)) * 0.3
    labels = models[0](torch.from_numpy(clouds).float()).argmax(1).numpy()
    labels[:3] = (labels[:3] + 1) % 4
    options = {
        "defenses": ["srs:share=0.6"],
        "corruptions": ["drop-local", "yaw:size=45"],
        "low_frequencies": [8],
    }
    return pointproof.audit(models, (clouds, labels), check_accuracy=False, **options | request.param)


def test_every_cell_lists_exactly_the_shapes_that_it_counts(report):
    samples = list(report.samples())
    report.samples = lambda: iter(samples)
    mixed_metrics = set()
    for section in build_grid_sections(report.result):
        for cell in (cell for grid in section.grids for row in grid.cells for cell in row if cell):
            counted, others = (list(report.cell_shapes(cell.query, counted)) for counted in (True, False))
            assert (len(counted), len(counted) + len(others)) == (cell.rate.count, cell.rate.of), cell.query
            if cell.query.metric == "targeted":
                assert all(shape.prediction.label == shape.target for shape in counted)
            else:
                failures, successes = (counted, others) if section.palette == "bad" else (others, counted)
                assert all(shape.prediction.label != shape.label for shape in failures)
                assert cell.survivors_only or all(
                    shape.prediction.label == shape.label for shape in successes
                )
            if counted and others:
                mixed_metrics.add(cell.query.metric)
    assert len(mixed_metrics) == 6


def test_report_shows_corruptions(report, tmp_path):
    report.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    for text in (
        "drop-local: accuracy",
        "official files",
        "before and after drop-local(severity=",
        "given size",
    ):
        assert text in page
