import pytest
import torch

import pointproof
from pointproof.attacks.aof import run_aof
from pointproof.attacks.knn import compute_knn_penalty
from pointproof.attacks.problem import Problem
from pointproof.defenses.sor import apply_sor
from pointproof.specs.attacks.margin import AOF
from pointproof.specs.defenses import SOR
from pointproof.threats import build_threat_model
from tests import reference_data
from tests.shared import needs_shared

pytestmark = needs_shared


@pytest.mark.parametrize("precision", ["", "_64"])
@pytest.mark.parametrize(
    ("key", "steps", "epsilon"),
    [("aof_step1", 1, 0.18), ("aof_step5", 5, 0.18), ("aof_step5_tight", 5, 0.03)],
)
def test_aof_takes_the_authors_steps(key, steps, epsilon, precision, tmp_path, monkeypatch):
    torch.save(reference_data.load_state_dict("aof_pointnet"), tmp_path / "model.pth")
    model = pointproof.load_model(
        tmp_path / "model.pth", classes=reference_data.make_class_names("aof_pointnet"), fused=not precision
    )
    outputs = reference_data.load_reference_outputs("methods")
    expected = outputs[key + precision]
    clean, unit = (
        reference_data.load_reference_outputs("networks")["clouds"][:1].to(expected),
        torch.ones(1, 1, 1).to(expected),
    )
    spec = AOF(steps=steps, restarts=1, epsilon=epsilon, keep="last")
    monkeypatch.setattr(Problem, "sample_noise", lambda self: torch.zeros_like(clean))
    network, threat = model.network.to(expected), build_threat_model(spec.budget, clean, unit)
    label = outputs["aof_label"][None]
    problem = Problem.create(lambda points, *_: network(points), threat, label, None, [0], is_strict=False)
    actual = (clean + run_aof(spec, problem).delta)[0]
    assert reference_data.compute_cosine_similarity(actual - clean[0], expected - clean[0]) > 0.999
    if precision or steps == 1:
        torch.testing.assert_close(actual, expected, atol=1e-8 if precision else 1e-4, rtol=0)


def test_knn_penalty_and_gradient_match_authors():
    outputs = reference_data.load_reference_outputs("methods")
    perturbed = outputs["knn_perturbed"][None].clone().requires_grad_()
    penalty = compute_knn_penalty(perturbed, reference_data.load_reference_outputs("networks")["clouds"][:1])
    assert penalty.item() == pytest.approx(outputs["knn_penalty"].item(), rel=1e-4)
    error = torch.autograd.grad(penalty, perturbed)[0][0] - outputs["knn_penalty_gradient"]
    assert error.norm() < 1e-4 * outputs["knn_penalty_gradient"].norm()


def test_sor_keeps_the_authors_points():
    cloud = reference_data.load_reference_outputs("networks")["clouds"][0]
    assert torch.equal(
        apply_sor(SOR(), cloud[None], None)[0],
        cloud[reference_data.load_reference_outputs("methods")["sor_keep"]],
    )
