import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial.transform import Rotation

import pointproof
from pointproof.evaluation.normals import update_normals
from pointproof.shapes.shape import NORMAL_CHANNELS, Shape

SPHERE = np.array(trimesh.creation.icosphere(3).vertices)


def make_cloud(points, normals):
    return Shape(points, channels=dict(zip(NORMAL_CHANNELS, normals.T, strict=True)))


@pytest.mark.parametrize(
    "matrix",
    [np.eye(3), Rotation.from_euler("xy", [20, 30], degrees=True).as_matrix(), np.diag([1.3, 1, 0.7])],
    ids=["identity", "rotation", "stretch"],
)
def test_normals_follow_a_linear_map(matrix):
    updated = update_normals(make_cloud(SPHERE + 100, 2 * SPHERE), make_cloud(SPHERE @ matrix.T, 2 * SPHERE))
    expected = SPHERE @ np.linalg.inv(matrix)
    expected *= 2 / np.linalg.norm(expected, axis=1, keepdims=True)
    actual = np.column_stack([updated.channels[name] for name in NORMAL_CHANNELS])
    assert np.abs(actual - expected).max() < 0.05


def test_attack_differentiates_through_normals():
    """This model reads only the normals, so it can be fooled only by tilting them."""

    def classify(x):
        verticality = x[..., 5].square().mean(1)
        return torch.stack([0.38 - verticality, torch.zeros_like(verticality)], 1)

    model = pointproof.load_model(
        classify, classes=["round", "flat"], channels=NORMAL_CHANNELS, points=len(SPHERE)
    )
    output = pointproof.attack(model, np.hstack([SPHERE, SPHERE])[None], [0], "pgd", epsilon=0.1, steps=20)
    assert output.success.all()
    assert classify(output.points).argmax() == 1
