"""Exported networks against their modules, and the interpreter's scheduling."""

import weakref

import pytest
import torch
from onnx import TensorProto

from pointproof.errors import InputError
from pointproof.networks.onnx.export import export_onnx
from pointproof.networks.onnx.graph import load_onnx
from pointproof.networks.onnx.operators import OPERATORS
from tests.onnx_models.graphs import export_with_legacy_exporter, make_model_bytes, make_node
from tests.onnx_models.networks import DGCNN, AttentionClassifier, PointConv, PointNet, PointNet2

ARCHITECTURES = [AttentionClassifier, DGCNN, PointConv, PointNet, PointNet2]


def build_network(architecture):
    torch.manual_seed(0)
    module = architecture(5)
    module(torch.randn(4, 24, 3) + 1)  # Updates the running statistics of the batch norms.
    return module.eval()


def compute_logits_and_gradient(network, points):
    points = points.clone().requires_grad_()
    output = network(points)
    logits = output[0] if isinstance(output, tuple) else output
    return logits, torch.autograd.grad(logits.sin().sum(), points)[0]


def assert_networks_close(network, module, *shape):
    points = torch.randn(shape)
    actual, expected = (
        compute_logits_and_gradient(network, points),
        compute_logits_and_gradient(module, points),
    )
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)
    assert expected[1].abs().max() > 1e-3


@pytest.mark.parametrize("exporter", ["default", "legacy"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_network_matches_reference_at_other_sizes(architecture, exporter):
    module, example = build_network(architecture), torch.randn(2, 24, 3)
    if exporter == "default":
        data = export_onnx(module, example, points_axis=1, dynamic_points=True)
    else:
        data = export_with_legacy_exporter(
            module, example, opset=14 if architecture is AttentionClassifier else 13
        )
    network = load_onnx(data)
    assert network.input_shape == (None, None, 3)
    assert not list(network.parameters())
    for batch_size, point_count in [
        (3, 40),
        (1, 17),
        (3, 40),
    ]:  # The last call reuses the first's shape arithmetic.
        assert_networks_close(network, module, batch_size, point_count, 3)


@pytest.mark.parametrize("exported_batch_size", [1, 3])
def test_fixed_graph_takes_any_batch_but_only_its_point_count(exported_batch_size):
    module = build_network(DGCNN)
    network = load_onnx(
        export_with_legacy_exporter(module, torch.randn(exported_batch_size, 24, 3), dynamic=False)
    )
    assert network.input_shape == (None, 24, 3)
    for batch_size in (1, 3, 5):
        assert_networks_close(network, module, batch_size, 24, 3)
    with pytest.raises(InputError, match=r"takes shape \(any, 24, 3\), not \(2, 30, 3\)"):
        network(torch.randn(2, 30, 3))


def test_fixed_batch_without_a_row_for_each_cloud_is_an_error():
    network = load_onnx(
        make_model_bytes(make_node("ReduceMax", axes=[0, 1], keepdims=0), shape=(1, 8, 3), opset=13)
    )
    with pytest.raises(InputError, match="one row for each cloud"):
        network(torch.randn(3, 8, 3))


@pytest.mark.parametrize(
    ("sized_by_values", "sizes"),
    [
        ([make_node("Relu", "x", "positive"), make_node("NonZero", "positive", "sized")], [1, 2]),
        (
            [
                make_node("Cast", "x", "sizes", to=TensorProto.INT64),
                make_node("ConstantOfShape", "sizes", "sized"),
            ],
            [0, 4],
        ),
        (
            [make_node("ReduceSum", "x", "end", keepdims=0), make_node("Range", "zero,end,one", "sized")],
            [1, 4],
        ),
    ],
)
def test_value_dependent_shapes_are_not_cached(sized_by_values, sizes):
    data = make_model_bytes(
        *sized_by_values,
        make_node("Neg", "sized", "later"),
        make_node("Size", "later"),
        shape=[2],
        zero=0.0,
        one=1.0,
    )
    network = load_onnx(data)
    assert [int(network(torch.tensor(x))) for x in ([1.0, 0.0], [2.0, 2.0])] == sizes


def test_each_node_runs_only_as_often_as_its_inputs_change(monkeypatch):
    calls = []
    monkeypatch.setitem(OPERATORS, "Neg", lambda x: calls.append(x.dim()) or -x)
    nodes = [
        make_node("Neg", "weight", "a"),
        make_node("Shape", "x", "shape"),
        make_node("Neg", "shape", "b"),
    ]
    network = load_onnx(
        make_model_bytes(*nodes, make_node("Neg", "x", "c"), make_node("Sum", "a,b,c"), weight=1.0)
    )
    assert calls == [0]
    for point_count in (4, 4, 5):
        network(torch.zeros(1, point_count, 3))
    assert calls == [0, 1, 3, 3, 1, 3]


def test_intermediates_are_freed_after_their_last_use(monkeypatch):
    references, live_counts = [], []

    def negate(x):
        live_counts.append(sum(reference() is not None for reference in references))
        references.append(weakref.ref(result := -x))
        return result

    monkeypatch.setitem(OPERATORS, "Neg", negate)
    load_onnx(make_model_bytes(*(make_node("Neg", a, b) for a, b in zip("xabc", "abcy", strict=True))))(
        torch.ones(1, 2, 3)
    )
    assert live_counts == [0, 1, 1, 1]


def test_neighbor_search_records_no_gradients(monkeypatch):
    recorded = []
    monkeypatch.setitem(OPERATORS, "Neg", lambda x: recorded.append(x.requires_grad) or -x)
    search = [make_node("Neg", "x", "scores"), make_node("TopK", "scores,k", "best,indices")]
    data = make_model_bytes(
        *search, make_node("GatherElements", "x,indices", "chosen", axis=2), make_node("Neg", "chosen"), k=[1]
    )
    load_onnx(data)(torch.ones(1, 2, 3, requires_grad=True))
    assert recorded == [False, True]


def test_gradients_work_after_loading_and_running_in_inference_mode():
    module = build_network(DGCNN)
    data = export_with_legacy_exporter(module, torch.randn(2, 24, 3))
    with torch.inference_mode():
        network = load_onnx(data)
        network(torch.randn(2, 24, 3))
    assert_networks_close(network, module, 2, 24, 3)


@pytest.mark.parametrize("architecture", [AttentionClassifier, PointNet])
def test_weights_move_and_shape_arithmetic_stays_on_the_host(architecture):
    network = load_onnx(
        export_with_legacy_exporter(build_network(architecture), torch.randn(2, 24, 3), opset=17)
    )
    network(torch.randn(3, 24, 3))
    # Meta tensors have no values, so this fails if a shape is computed on the device.
    logits = network.to("meta")(torch.empty(3, 24, 3, device="meta"))
    assert (logits.device.type, logits.shape) == ("meta", (3, 5))
    assert {buffer.device.type for buffer in network.buffers()} == {"meta"}
