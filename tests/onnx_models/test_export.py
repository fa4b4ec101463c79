import copy
import re

import onnx
import pytest
import torch
from torch import nn

from pointproof.errors import InputError
from pointproof.networks.onnx.export import export_onnx, verify_onnx
from pointproof.networks.onnx.graph import load_onnx
from tests.onnx_models.graphs import export_with_legacy_exporter


class PoolingClassifier(nn.Module):
    """A max-pooling classifier with configurable preprocessing and postprocessing."""

    def __init__(self, preprocess=lambda points: points, postprocess=lambda logits: logits):
        super().__init__()
        torch.manual_seed(0)
        self.preprocess, self.postprocess = preprocess, postprocess
        self.embed, self.head = nn.Linear(3, 8), nn.Linear(8, 4)

    def forward(self, points):
        return self.postprocess(self.head(self.embed(self.preprocess(points)).amax(1)))


def make_clouds(batch_size=3, point_count=16):
    return torch.randn(batch_size, point_count, 3, generator=torch.Generator().manual_seed(point_count))


def verify_legacy_export(module, exported=None, probe=None):
    data = export_with_legacy_exporter(exported or module, make_clouds())
    verify_onnx(module, data, [make_clouds() if probe is None else probe])


def test_export_prints_only_progress_and_preserves_module_state(capfd, recwarn):
    layers = [nn.Conv1d(3, 4, 1), nn.BatchNorm1d(4), nn.Dropout(), nn.AdaptiveMaxPool1d(1), nn.Flatten()]
    module = nn.Sequential(*layers)
    module[0].eval().bias.requires_grad_(False)
    state, probe = copy.deepcopy(module.state_dict()), make_clouds().transpose(1, 2)

    data = export_onnx(module, probe[:1], points_axis=-1, dynamic_points=False)
    verify_onnx(module, data, [probe])

    assert load_onnx(data).input_shape == (None, 3, 16)
    assert [layer.training for layer in module.modules()] == [True, False, True, True, True, True]
    assert [parameter.requires_grad for parameter in module.parameters()] == [True, False, True, True]
    assert all(parameter.grad is None for parameter in module.parameters())
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)
    stdout, stderr = capfd.readouterr()
    assert not stdout
    assert re.findall(r"(?m)^ONNX export: (\w+)", stderr) == ["tracing", "translating", "verifying"]
    assert len(stderr.splitlines()) == 3
    assert not recwarn.list


def test_cdist_and_masked_assignment_export():
    def clamp_by_mask(points):
        capped = torch.ones_like(points)
        capped[points < 1] = points[points < 1]
        return capped * (torch.cdist(points, -points) + torch.cdist(points, points, p=1)).mean(2, True)

    module = PoolingClassifier(clamp_by_mask)
    data = export_onnx(module, make_clouds(1), points_axis=1, dynamic_points=True)
    verify_onnx(module, data, [make_clouds(3, 20), -make_clouds(3, 20)])


def test_specialized_batch_size_accepts_any_batch():
    module = PoolingClassifier(lambda points: points.view(len(points), -1, 3))
    verify_onnx(
        module, export_onnx(module, make_clouds(1), points_axis=1, dynamic_points=False), [make_clouds(5)]
    )


@pytest.mark.parametrize(
    ("module", "axis", "message"),
    [
        (
            PoolingClassifier(lambda points: points if points.sum() > 0 else -points),
            1,
            "cannot be exported.*data-dependent",
        ),
        (PoolingClassifier(lambda points: points / len(points[0])), 1, "only with 16 points"),
        (PoolingClassifier(), 3, "points_axis=3"),
    ],
)
def test_export_error_names_the_cause(module, axis, message, capfd):
    with pytest.raises(InputError, match=message):
        export_onnx(module, make_clouds(), points_axis=axis, dynamic_points=True)
    assert module.training
    assert all(line.startswith("ONNX export: ") for line in "".join(capfd.readouterr()).splitlines())


def test_different_outputs_are_measured():
    with pytest.raises(InputError, match=r"outputs differ from the module's by 0\.0099 "):
        verify_legacy_export(
            PoolingClassifier(), exported=PoolingClassifier(postprocess=lambda logits: 1.01 * logits)
        )


@pytest.mark.parametrize("detached_fraction", [1.0, 0.02])
def test_detached_gradient_path_is_measured(detached_fraction):
    module = PoolingClassifier(lambda points: torch.lerp(points, points.detach(), detached_fraction))
    with pytest.raises(InputError, match=rf"gradients differ from the module's by {detached_fraction:g} "):
        verify_legacy_export(module, exported=PoolingClassifier())


def test_zero_gradient_in_the_export_is_detected():
    snapped = PoolingClassifier(lambda points: (points * 2**20).round() / 2**20)
    with pytest.raises(InputError, match="gradients differ from the module's by 1 "):
        verify_legacy_export(PoolingClassifier(), exported=snapped)


def test_ties_are_allowed():
    verify_legacy_export(
        PoolingClassifier(), probe=make_clouds().repeat(1, 2, 1)
    )  # Only `amax` splits the gradient of a tie.


def test_saturated_probabilities_are_allowed():
    module = PoolingClassifier(postprocess=lambda logits: (12 * logits).softmax(1))
    verify_legacy_export(
        module, exported=PoolingClassifier(postprocess=lambda logits: (12 * logits).log_softmax(1).exp())
    )


@pytest.mark.parametrize(
    ("preprocess", "message"),
    [
        (lambda points: points + 0.01 * torch.rand_like(points), "random in eval mode"),
        (lambda points: (points - points).sqrt(), "not finite"),
        (lambda points: points.view(7, -1), r"module fails on a batch of shape \(1, 16, 3\)"),
        (lambda points: points[:1], r"gives shape \(1, 4\) and the ONNX model \(3, 4\)"),
    ],
)
def test_verification_error_names_the_cause(preprocess, message):
    with pytest.raises(InputError, match=message):
        verify_legacy_export(PoolingClassifier(preprocess), exported=PoolingClassifier())


def test_verification_requires_a_probe():
    with pytest.raises(InputError, match="at least one probe"):
        verify_onnx(PoolingClassifier(), b"", [])


def test_specialized_batch_size_is_exported_as_one():
    class FixedBatchModule(torch.nn.Module):
        def forward(self, x):
            return x.reshape(len(x), -1)[:, :4].sin()

    graph = export_onnx(FixedBatchModule(), torch.randn(2, 8, 3), points_axis=1, dynamic_points=False)
    assert onnx.load_from_string(graph).graph.input[0].type.tensor_type.shape.dim[0].dim_value == 1
    verify_onnx(FixedBatchModule(), graph, [torch.randn(3, 8, 3)])
