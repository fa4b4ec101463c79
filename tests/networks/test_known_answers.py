import json

import numpy as np
import pytest
import torch

import pointproof
from pointproof.networks.fused import fuse
from pointproof.ops import use_backend
from tests import reference_data
from tests.shared import SHARED, needs_shared

pytestmark = needs_shared
CHECKPOINTS = SHARED / "data" / "checkpoints"


def test_every_known_layout_is_tested():
    assert set(reference_data.LAYOUTS) == set(
        json.loads((reference_data.DIRECTORY / "layouts.json").read_text())["layouts"]
    )


@pytest.fixture(scope="module", params=reference_data.LAYOUTS)
def checkpoint(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("checkpoint") / f"{request.param}.pth"
    torch.save(reference_data.load_state_dict(request.param), path)
    return path


def compute_output_and_gradient(network, layout, dtype):
    clouds = reference_data.load_reference_outputs("networks")["clouds"].to(dtype).clone().requires_grad_()
    output = network(clouds)
    output = (
        output.log_softmax(1)
        if reference_data.load_layout_metadata(layout)["output"] == "log_softmax"
        else output
    )
    return output.detach(), torch.autograd.grad(output[0, 3] - output[0, 7], clouds)[0][0]


@pytest.mark.parametrize("variant", ["reference", "numba", "torch"])
def test_float32_output_and_gradient_match_the_authors(checkpoint, variant):
    layout, expected = checkpoint.stem, reference_data.load_reference_outputs("networks")
    model = pointproof.load_model(
        checkpoint,
        classes=reference_data.make_class_names(layout),
        random=False,
        fused=variant != "reference",
    )
    assert model.fused == (variant != "reference")
    with use_backend("torch" if variant == "torch" else "auto"):
        output, gradient = compute_output_and_gradient(model.network, layout, torch.float32)
    tolerance, min_cosine = (2e-2, 0.995) if "dgcnn" in layout else (5e-4, 0.9999)
    torch.testing.assert_close(output, expected[f"{layout}.output"], atol=tolerance, rtol=0)
    assert reference_data.compute_cosine_similarity(gradient, expected[f"{layout}.gradient"]) > min_cosine


def test_the_fused_algebra_is_exact_in_float64(checkpoint):
    layout, expected = checkpoint.stem, reference_data.load_reference_outputs("networks")
    reference = pointproof.load_model(
        checkpoint, classes=reference_data.make_class_names(layout), random=False, fused=False
    ).network
    output, gradient = compute_output_and_gradient(fuse(reference.double()), layout, torch.float64)
    torch.testing.assert_close(output, expected[f"{layout}.output64"], atol=1e-9, rtol=0)
    torch.testing.assert_close(gradient, expected[f"{layout}.gradient64"], atol=1e-9, rtol=0)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    ("name", "file", "classes"),
    [
        ("learning3d_pointnet", "pointnet_learning3d.t7", 40),
        ("punet", "pu-in_1024-up_4.pth", 0),
        ("autoencoder", "advpc_ae_aof.pth", 0),
    ],
)
def test_published_checkpoints(name, file, classes, fused):
    model = pointproof.load_model(CHECKPOINTS / file, classes=list(map(str, range(classes))), fused=fused)
    expected = reference_data.load_reference_outputs("networks")
    torch.testing.assert_close(
        model.network(expected["clouds"][:1])[0], expected[f"{name}.output"], atol=1e-4, rtol=0
    )


def test_a_third_partys_model_has_its_accuracy_once_its_axes_are_given():
    data = np.load(SHARED / "data" / "modelnet40_test.npz")
    model = pointproof.load_model(
        CHECKPOINTS / "pointnet_learning3d.t7", classes=data["classes"].tolist(), up="x,z,y"
    )
    predicted_labels = torch.cat(
        [model(batch.float()).argmax(1) for batch in torch.from_numpy(data["points"]).split(16)]
    )
    assert (predicted_labels.numpy() == data["labels"]).mean() == pytest.approx(0.859, abs=0.001)
