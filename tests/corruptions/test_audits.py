import numpy as np
import pytest
import torch

import pointproof
from pointproof.errors import InputError
from pointproof.library.corruptions import measure_corruptions
from pointproof.shapes.shape import Shape
from pointproof.specs.corruption_kinds import BASELINE_ACCURACIES
from tests.attacks.models import TinyClassifier
from tests.factories import make_test_clouds

CLOUDS = np.random.default_rng(0).normal(size=(12, 64, 3))
DROPS = "drop-global"


def make_counting_classifier(min_point_count, max_point_count=10**6):
    """Predicts class 0 exactly for these point counts."""

    def classify(clouds):
        is_in_range = min_point_count <= clouds.shape[1] <= max_point_count
        return torch.tensor([float(is_in_range), 0.5]) + 1e-6 * (clouds @ torch.ones(3)).mean(1, keepdim=True)

    return classify


def run_audit(model, shape_count=12, **options):
    dataset = CLOUDS[:shape_count], [0] * shape_count
    return pointproof.audit(model, dataset, **{"low_frequencies": [], "corruptions": DROPS} | options)


def test_scores_follow_the_published_formulas():
    # Of 64 points, this rejects 2 severities of drop-global (24, 16) and 3 of add-local (82, 89, 95).
    entry = measure_corruptions(make_counting_classifier(32, 80), (CLOUDS[:3], [0] * 3))
    errors = {"drop-global": 0.4, "add-local": 0.6}
    assert {kind.name: kind.error for kind in entry.kinds if kind.error} == pytest.approx(errors)
    assert entry.mean_error == pytest.approx(5 / 35)
    assert entry.mce == pytest.approx((0.4 / (1 - 0.752) + 0.6 / (1 - 0.725)) / 7)
    assert entry.relative_mce == pytest.approx((0.4 / (0.926 - 0.752) + 0.6 / (0.926 - 0.725)) / 7)
    assert entry.mce_interval[0] < entry.mce < entry.mce_interval[1]
    assert entry.correct_counts == [30] * 3


def test_baseline_accuracies_give_the_published_mean():
    assert np.mean(list(BASELINE_ACCURACIES.values())) == pytest.approx(0.764, abs=5e-4)


def test_no_attack_runs_unless_one_is_named():
    model = make_counting_classifier(32)
    result = run_audit(model, 2).result
    assert (result.cells, result.gate, result.verdict, result.corruptions[0].mce) == ([], None, None, None)
    assert "not those benchmarks' official files" in result.corruptions[0].note
    with_attack = run_audit(model, 2, attacks="noise").result
    assert [cell.attack for cell in with_attack.cells] == ["noise"]
    assert with_attack.corruptions[0].kinds == result.corruptions[0].kinds


def test_built_in_network_gets_counts_outside_its_point_range(pointnet):
    point_counts = []
    with pointnet.network.register_forward_pre_hook(
        lambda _, inputs: point_counts.append(inputs[0].shape[1])
    ):
        entry = measure_corruptions(pointnet, (make_test_clouds()[:1], ["chair"]), "drop-global:severity=5")
    assert point_counts[-1] == 256 < pointnet.card.point_count_range[0]
    assert entry.mean_error == 0


def test_model_with_a_fixed_point_count_is_resampled_with_a_warning():
    result = run_audit(pointproof.load_model(make_counting_classifier(64, 64), points=64), 2).result
    assert result.corruptions[0].mean_error == 0
    assert "were resampled to 64 points" in result.warnings[0]


def test_cloud_that_gets_no_prediction_counts_as_misclassified():
    def classify(clouds):
        return make_counting_classifier(0)(clouds) * (torch.nan if clouds.shape[1] == 24 else 1)

    result = run_audit(classify, 2).result
    assert [level.accuracy.count for level in result.corruptions[0].kinds[0].levels] == [2, 2, 2, 0, 2]
    assert "counts as misclassified" in result.warnings[0]


def test_regenerated_clouds_give_the_scored_predictions(furniture):
    model = pointproof.load_model(
        TinyClassifier(2), classes=["chair", "table"], points=64, point_range=(4, 200)
    )
    corruptions = ["modelnet-c:severity=5", "modelnet40-c:severity=5"]
    options = {"limit": 2, "up": "y", "seed": 3, "check_accuracy": False, "low_frequencies": []}
    report = pointproof.audit(model, furniture, corruptions=corruptions, **options)
    for index in range(22):
        evaluated = report.load_corrupted("model", index, 1)
        points = torch.from_numpy(evaluated.adversarial.vertices).float()[None]
        confidence, class_index = model(points[..., [0, 2, 1]] * torch.tensor([1, -1, 1])).softmax(1).max(1)
        scored = evaluated.sample.source_evaluation.adversarial
        assert scored.label == model.card.classes[class_index]
        assert scored.confidence == pytest.approx(confidence.item(), abs=2e-4)


@pytest.mark.parametrize(("maximum", "outcome"), [(0.4, "fail"), (0.45, "inconclusive"), (0.6, "pass")])
def test_gate_needs_the_whole_interval_below_the_maximum(maximum, outcome):
    verdict = run_audit(make_counting_classifier(32), max_corruption_error=maximum).result.verdict
    assert (verdict.outcome, verdict.shapes, verdict.budget) == (outcome, 12, None)
    assert "40.0%" in verdict.reasons[0]


def test_verdict_is_the_worse_of_attacks_and_corruptions():
    classify = make_counting_classifier(32)
    options = {"gate": "yaw:1", "min_robust_accuracy": 0.1, "corruptions": "modelnet-c"}
    passed, failed = (run_audit(classify, 1, max_mce=maximum, **options).result for maximum in (5, 0.2))
    assert (passed.verdict.outcome, len(passed.verdict.reasons)) == ("pass", 2)
    assert (failed.verdict.outcome, len(failed.verdict.reasons)) == ("fail", 1)


@pytest.mark.parametrize(
    ("min_point_count", "shape_count", "outcome"),
    [(32, 12, "pass"), (20, 12, "pass"), (36, 12, "fail"), (36, 3, "inconclusive")],
)
def test_baseline_comparison(min_point_count, shape_count, outcome, tmp_path):
    run_audit(make_counting_classifier(32), shape_count).save(path := tmp_path / "baseline.json")
    result = run_audit(make_counting_classifier(min_point_count), shape_count, baseline=path).result
    assert (result.verdict.outcome, result.cells) == (outcome, [])
    if outcome == "fail":
        [comparison] = result.corruption_comparison
        assert (comparison.before, comparison.after, comparison.p_value) == pytest.approx((0.4, 0.6, 2**-12))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"corruptions": [DROPS, "yaw:size=45"]}, r"only this audit has yaw\(size=45\)"),
        ({"protocol": "paper"}, "`protocol` 'strict'"),
        ({"shape_count": 3}, "other shapes"),
        ({"defenses": ["sor"]}, "no unique result under corruptions"),
        ({"max_mce": 1}, "only for all of 'modelnet-c'"),
        ({"corruptions": [], "attacks": "noise", "max_mce": 1}, "need `corruptions`"),
        ({"min_robust_accuracy": 0.5}, "set `gate`"),
    ],
)
def test_gate_that_would_measure_something_else_is_refused(options, message):
    model = make_counting_classifier(32)
    baseline = run_audit(model, 2).result
    with pytest.raises(InputError, match=message):
        run_audit(model, **{"shape_count": 2, "baseline": baseline} | options)


def test_sequence_is_scored_and_regenerated_with_all_its_frames():
    frames = [Shape(cloud) for cloud in CLOUDS[:3]]
    model = pointproof.load_model(make_counting_classifier(32), points=64, point_range=(4, 200))
    report = pointproof.audit(
        model, ([frames[0].with_frames(frames)], [0]), corruptions=DROPS, low_frequencies=[]
    )
    assert [level.accuracy.count for level in report.corruptions[0].kinds[0].levels] == [1, 1, 1, 0, 0]
    assert [len(frame.vertices) for frame in report.load_corrupted("model", 4, 0).adversarial.frames] == [
        16
    ] * 3
