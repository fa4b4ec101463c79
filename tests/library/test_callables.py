"""A researcher's own functions and external clouds, beside the built-in attacks."""

import numpy as np
import pytest
import torch

import pointproof
from pointproof.errors import InputError, PointproofError
from pointproof.specs.base import parse_spec
from pointproof.specs.jobs import AuditRequest

# Class 0 while the mean height is positive. An L∞ attack needs exactly a cloud's height to fool it.
HEIGHTS = np.array([0.01, 0.03, 0.05, 0.07])
OCTAHEDRON = np.vstack([np.eye(3), -np.eye(3)])
CLOUDS = OCTAHEDRON + HEIGHTS[:, None, None] * [0, 0, 1]
LABELS = [0] * len(HEIGHTS)


@pytest.fixture(scope="module")
def model():
    def classify_height(clouds):
        height = 1000 * clouds[..., 2].mean(1)
        return torch.stack([height, -height], 1)

    return pointproof.load_model(classify_height, fused=False, normalization="none")


def run_audit(model, **options):
    return pointproof.audit(model, (CLOUDS, LABELS), low_frequencies=[], **options)


@pointproof.as_attack("linf:0.04")
def fgsm(model, points, labels, epsilon):
    points.requires_grad_()
    model(points).gather(1, labels[:, None]).sum().backward()
    return points - epsilon * points.grad.sign()


def test_function_is_scored_and_swept_like_a_built_in_attack(model):
    report = run_audit(
        model, attacks=[fgsm, dict(fgsm) | {"epsilon": [0.02, 0.06]}, "pgd:epsilon=0.04,steps=10"]
    )
    assert [(cell.attack, str(cell.budget), cell.fooled) for cell in report.cells] == [
        ("fgsm", "linf 0.04", 2),
        ("fgsm", "linf 0.02", 1),
        ("fgsm", "linf 0.06", 3),
        ("pgd", "linf 0.04", 2),
    ]
    assert report.cells[0].measured_budget["linf"] == pytest.approx(0.04)
    assert "function" not in report.result.model_dump_json()
    attacked = pointproof.attack(model, 2 * CLOUDS, LABELS, fgsm, epsilon=0.08, units="input")
    assert attacked.success.tolist() == [True, True, False, False]


def test_function_may_classify_a_subset_and_drop_points(model):
    @pointproof.as_attack("points:1")
    def drop_highest(model, points, labels):
        assert model(points[2:3], [2])[0, 0] == pytest.approx(1000 * HEIGHTS[2], rel=1e-4)
        return points[..., 2] < 0.5

    [cell] = run_audit(model, attacks=drop_highest).cells
    assert (cell.fooled, cell.measured_budget) == (4, {"changed-points": 1, "points": 1})


def test_function_may_add_points_within_its_budget(model):
    def add_low_points(model, points, labels):
        return torch.cat([points, points[:, 5:].expand(-1, 2, -1)], 1)

    [cell] = run_audit(model, attacks=[pointproof.as_attack("added-points:2")(add_low_points)]).cells
    assert (cell.fooled, cell.measured_budget) == (4, {"changed-points": 2, "added-points": 2})
    with pytest.raises(PointproofError, match="exceeded its budget"):
        run_audit(model, attacks=[pointproof.as_attack("added-points:1")(add_low_points)])


def test_one_min_norm_run_gives_the_whole_curve(model):
    [curve] = run_audit(model, attacks=["min-norm:bound=linf,epsilon=0.06,steps=50"]).curves
    assert (curve.bound, curve.kind, curve.median) == ("upper", "linf", pytest.approx(0.04, rel=0.05))
    assert [point.count for point in curve.points] == [4, 3, 2, 1, 1]
    assert [point.epsilon for point in curve.points] == pytest.approx([0, *HEIGHTS[:3], 0.06], rel=0.05)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda model, points, labels: points.add_(0.05), "exceeded its budget"),
        (lambda model, points, labels: points * torch.nan, "NaN or infinite"),
        (lambda model, points, labels: points[0], r"as a tensor \[4, 6, 3\], not torch.float32 \[6, 3\]"),
        (lambda model, points, labels: None, "not NoneType"),
        (lambda model, points, labels: model(points[:3]), "a multiple of 4"),
    ],
)
def test_evaluator_rejects_invalid_output(model, function, message):
    with pytest.raises(PointproofError, match=message):
        run_audit(model, attacks=[pointproof.as_attack("linf:0.04")(function)])


def test_ambiguous_requests_are_refused(model):
    other = pointproof.as_attack("linf:0.04", "fgsm")(lambda model, points, labels: points)
    for options, message in [
        ({"attacks": [fgsm.function]}, "'fgsm' has no budget"),
        ({"attacks": [fgsm, other]}, "two functions are named 'fgsm'"),
        ({"attacks": [pointproof.as_attack("linf:0.04", "auto")(fgsm)]}, "name of a built-in"),
        ({"attacks": [fgsm], "defenses": [lambda x: x, lambda x: -x]}, "two functions are named"),
        ({"attacks": [fgsm], "target": "1"}, "no parameter `targets`"),
    ]:
        with pytest.raises(InputError, match=message):
            run_audit(model, **options)


def test_json_cannot_name_a_function():
    attack = {"name": "mine", "function": "os:getcwd", "bound": "linf", "epsilon": 1}
    with pytest.raises(InputError, match="mine"):
        parse_spec(AuditRequest, {"dataset": "shapes", "attacks": [attack]})
    with pytest.raises(InputError, match="runs no client's functions"), pointproof.Client() as client:
        client.audit("shapes", attacks=[fgsm])


def test_function_defends_and_is_attacked_through(model):
    def lift(points):
        return points + torch.tensor([0, 0, 0.02])

    detach = pointproof.as_defense("detach", random=False)(torch.Tensor.detach)
    report = run_audit(
        model, attacks=["pgd:epsilon=0.04,steps=10,adaptive=true"], defenses=[lift, detach, [lift, lift]]
    )
    fooled = {cell.defense: cell.fooled for cell in report.cells if cell.adaptive}
    assert fooled == {"lift": 1, "detach": 2, "lift+lift": 0}
    with pytest.raises(PointproofError, match="'<lambda>' must return a tensor"):
        run_audit(model, attacks=[fgsm], defenses=[lambda points: points.numpy()])


@pytest.mark.parametrize("indices", [[0, 1, 2, 3, 4, 5], [4, 2]])
def test_gradients_pass_through_a_function_that_has_none(indices):
    defense = pointproof.as_defense()(lambda points: points.detach()[:, indices] * 1.1)
    clouds = torch.tensor(CLOUDS, requires_grad=True)
    defended = defense.load()(defense, clouds, None)[1]
    assert torch.equal(defended, clouds[1, indices] * 1.1)
    (gradient,) = torch.autograd.grad(defended[:, 0].sum(), clouds)
    assert gradient.nonzero().tolist() == [[1, index, 0] for index in sorted(indices)]


def test_named_sets_count_only_where_they_are_within_a_budget(model, tmp_path):
    shifts = np.array([0.02, 0.02, 0.06, 0.5])[:, None, None] * [0, 0, 1]
    sets = {"mixed": (CLOUDS - shifts, LABELS), "sparse": (CLOUDS[:, [0, 1, 3, 4, 5]], LABELS)}
    report = run_audit(model, attacks=["noise:bound=linf,epsilon=0.001,0.06"], adversarial=sets)
    mixed, sparse = report.cells[2:]
    assert [(cell.variant, cell.fooled) for cell in (mixed, sparse)] == [
        ("external(mixed)", 3),
        ("external(sparse)", 4),
    ]
    assert (mixed.measured_budget["linf"], sparse.measured_budget["points"]) == (pytest.approx(0.5), 1)
    survivors = {entry.budget and entry.budget.size: entry.survivors for entry in report.robust_accuracy}
    assert (survivors[0.001], survivors[0.06][2:], survivors[None]) == ("1111", "01", "0000")
    assert {sample.position for sample in report.samples()} == {0, 1, 2, 3}


def test_named_sets_are_compared_on_their_common_shapes(model):
    sets = {"three": (CLOUDS[:3] - 0.02, LABELS[:3]), "two": (CLOUDS[:2] - 0.04, LABELS[:2])}
    report = run_audit(model, adversarial=sets)
    assert [(cell.n, cell.fooled) for cell in report.cells] == [(2, 1), (2, 2)]
    with pytest.raises(InputError, match="one or more names"):
        run_audit(model, adversarial={"a(b)": sets["two"]})
