import pytest
import torch

from pointproof.networks.model import normalize
from pointproof.specs.cards import Card


def make_card(**fields):
    return Card(name="model", architecture="onnx", classes=["a", "b"], **fields)


@pytest.mark.parametrize("channels", [[], ["intensity"]])
@pytest.mark.parametrize("normalization", ["unit-sphere", "centered"])
def test_normalization_gradient_matches_finite_differences(normalization, channels):
    card = make_card(normalization=normalization, channels=channels)
    clouds = torch.randn(2, 6, 3 + len(channels), generator=torch.Generator().manual_seed(0))
    assert torch.autograd.gradcheck(lambda x: normalize(x, card), clouds.double().requires_grad_())


@pytest.mark.parametrize("points", [[[1.0, 1, 1]] * 3, [[-1.0, 0, 0], [0, 0, 0], [1, 0, 0]]])
def test_normalization_gradient_is_finite_for_points_at_the_centroid(points):
    clouds = torch.tensor([points], requires_grad=True)
    normalize(clouds, make_card())[0, 0].sum().backward()
    assert clouds.grad.isfinite().all()
