"""The loss and accuracy by step, the standard deviations of distances, and `drop` without early stopping."""

import statistics

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import pointproof
from pointproof.analysis.moments import RunningMoments

CLASSES = ["positive", "negative"]
OFFSETS = torch.tensor([0.025, 0.065, 0.5])
LABELS = [0, 0, 0]


def offset_classifier(points):
    return torch.stack([10 * points[..., 0].mean(1), torch.zeros(len(points))], 1)


def make_offset_clouds():
    """Clouds of radius 1, whose mean x coordinates are OFFSETS."""
    directions = F.normalize(torch.randn(3, 16, 3, generator=torch.Generator().manual_seed(0)), dim=2)
    return torch.cat([directions, -directions], 1) + F.pad(OFFSETS[:, None, None], (0, 2))


def compute_expected_history(steps):
    """Each signed step of 0.01 lowers the first logit by 0.1, until `epsilon` = 0.1 is reached."""
    logits = 10 * (OFFSETS[:, None] - (0.01 * torch.tensor(steps)).clamp(max=0.1))
    return F.softplus(-logits), (logits > 0).float()


def make_attack(steps, history=True):
    return {"name": "pgd", "epsilon": 0.1, "step_size": 0.01, "steps": steps, "history": history}


@pytest.mark.parametrize(("steps", "expected_steps"), [(8, range(9)), (500, range(0, 501, 2))])
def test_history_matches_the_closed_form(steps, expected_steps):
    output = pointproof.attack(offset_classifier, make_offset_clouds(), LABELS, make_attack(steps))
    for result, loss, accuracy in zip(output.results, *compute_expected_history(expected_steps), strict=True):
        assert result.history.steps == list(expected_steps)
        assert result.history.loss == pytest.approx(loss.tolist(), abs=1e-5)
        assert result.history.accuracy == accuracy.tolist()


def test_history_is_off_by_default_and_does_not_change_the_clouds():
    recorded, unrecorded = (
        pointproof.attack(offset_classifier, make_offset_clouds(), LABELS, make_attack(4, history))
        for history in (True, False)
    )
    assert torch.equal(recorded.points, unrecorded.points)
    assert unrecorded.results[0].history is None


def test_audit_reports_mean_history_and_distance_deviations(tmp_path):
    report = pointproof.audit(
        offset_classifier,
        (make_offset_clouds(), LABELS),
        attacks=[make_attack(8)],
        defenses=["sor"],
        classes=CLASSES,
        low_frequencies=[],
        batch_size=2,
    )
    attacked_cell, defended_cell = report.cells
    loss, accuracy = compute_expected_history(range(9))
    assert attacked_cell.history.loss == pytest.approx(loss.mean(0).tolist(), abs=1e-5)
    assert attacked_cell.history.accuracy == pytest.approx(accuracy.mean(0).tolist())
    assert attacked_cell.history.accuracy[-1] == pytest.approx(attacked_cell.accuracy)
    assert defended_cell.history is None

    chamfers = [sample.distances.chamfer for sample in report.samples() if sample.distances]
    assert attacked_cell.distances_std.chamfer == pytest.approx(statistics.stdev(chamfers))
    assert attacked_cell.distances_std.chamfer > 0
    assert attacked_cell.distances_std.surface is None
    report.save(tmp_path / "report.html")
    assert "Accuracy by step" in (tmp_path / "report.html").read_text("utf-8")


@given(st.lists(st.floats(0, 10), min_size=1, max_size=20), st.sampled_from([0, 1e6]))
def test_running_deviation_matches_the_statistics_module(values, offset):
    moments, values = RunningMoments(), [value + offset for value in values]
    for value in [None, *values]:
        moments.add("key", value)
    expected = statistics.stdev(values) if len(values) > 1 else None
    assert moments.get_deviation("key") == pytest.approx(expected, abs=1e-8)


def test_drop_removes_its_whole_budget_unless_it_stops_early():
    points = torch.randn(1, 100, 3, generator=torch.Generator().manual_seed(0))
    points[0, :3, 2] = 8

    def height_classifier(x):
        return torch.stack([x[..., 2].sub(5).relu().sum(1), torch.ones(len(x))], 1)

    def count_kept_points(**parameters):
        output = pointproof.attack(height_classifier, points, [0], "drop", epsilon=20, steps=20, **parameters)
        assert output.success.all()
        return len(output.results[0].kept)

    assert (count_kept_points(), count_kept_points(early_stopping=True)) == (80, 97)
