import numpy as np
import pytest

import pointproof
from pointproof.shapes.shape import Shape
from tests.factories import make_test_clouds

Z_UP = make_test_clouds()[:1]
Y_UP = Z_UP[..., [0, 2, 1]] * np.array([1, 1, -1])


def test_hint_names_the_files_axes_and_leads_the_warnings(pointnet):
    output = pointproof.attack(pointnet, Y_UP, None, "noise")
    hint = output.results[0].axes_hint
    assert "as 'chair'" in hint
    assert hint.endswith("set the file's `up` to 'y'.")
    assert output.warnings[0] == hint


@pytest.mark.parametrize(("points", "up"), [(Z_UP, "z"), (Y_UP, "y")])
def test_no_hint_for_the_right_axes(points, up, pointnet):
    assert pointproof.attack(pointnet, points, None, "noise", up=up).results[0].axes_hint is None


def build_y_up_model(pointnet):
    def y_up_network(x):
        return pointnet.network(x[..., [0, 2, 1]] * x.new_tensor([1, -1, 1]))

    return pointproof.load_model(y_up_network, classes=pointnet.card.classes, fused=False)


def test_hint_names_the_cards_axes(pointnet):
    model = build_y_up_model(pointnet)
    [result] = pointproof.attack(model, Z_UP, None, "noise").results
    assert result.axes_hint.endswith("card's `up` to 'y'.")


def test_paper_protocol_reports_the_downloaded_label_where_it_differs():
    """Only the papers' frame lets an attack move the centroid, which is all that this model reads."""

    def classify(x):
        return x[..., 2].mean(1)[:, None] * x.new_tensor([0, 100]) + x.new_tensor([1, 0])

    model = pointproof.load_model(classify, classes=["centered", "raised"], points=1024, fused=False)
    [result] = pointproof.attack(model, Z_UP, None, "pgd", epsilon=0.05, steps=5, protocol="paper").results
    assert (result.adversarial.label, result.downloaded.label) == ("raised", "centered")


@pytest.mark.parametrize("own_model_is_source", [True, False])
def test_each_model_gets_its_own_axes(own_model_is_source, pointnet):
    """The zoo model needs a y-up file converted, and the user's model needs it as it is."""
    models = [build_y_up_model(pointnet), pointnet][:: 1 if own_model_is_source else -1]
    output = pointproof.attack(models[0], [Shape(Y_UP[0], up="y")], None, "noise", transfer_to=models[1:])
    [result] = output.results
    assert (result.clean.label, result.evaluations[0].clean.label) == ("chair", "chair")
