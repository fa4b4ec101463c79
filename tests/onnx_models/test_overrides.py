"""Sampling, neighbor search and stopped gradients survive the export."""

from collections import Counter

import onnx
import pytest
import torch

from pointproof.networks.drop_ins import pointnet2_utils
from pointproof.networks.drop_ins.knn_cuda import KNN
from pointproof.networks.onnx.export import export_onnx, verify_onnx
from pointproof.networks.onnx.graph import load_onnx
from tests.drop_ins.test_sampling_loops import sample_with_loop
from tests.onnx_models.networks import index_points
from tests.onnx_models.test_export import PoolingClassifier, make_clouds
from tests.onnx_models.test_synchronization import record_warm_pass


def export_and_verify(preprocess, dynamic_points=False):
    """Return the exported model, and the number of its nodes of each type."""
    module = PoolingClassifier(preprocess)
    data = export_onnx(module, make_clouds(), points_axis=1, dynamic_points=dynamic_points)
    verify_onnx(module, data, [make_clouds(3), make_clouds(1, 23 if dynamic_points else 16)])
    return data, Counter(node.op_type for node in onnx.load_from_string(data).graph.node)


def test_each_search_is_one_node():
    def group(points):
        indices = pointnet2_utils.furthest_point_sample(points, points.shape[1] // 2)
        centers = pointnet2_utils.gather_operation(points.mT, indices).mT
        offsets = pointnet2_utils.QueryAndGroup(1.0, 4)(points, centers).mean(3).mT
        distances, neighbors = KNN(3, transpose_mode=True)(points, centers)
        return offsets + distances * index_points(points, neighbors)[:, :, 2]

    data, node_counts = export_and_verify(group, dynamic_points=True)
    assert [node_counts[name] for name in ("FarthestPointSampling", "BallQuery", "NearestNeighbors")] == [
        1
    ] * 3
    assert record_warm_pass(load_onnx(data), (2, 16, 3)) == []


@pytest.mark.parametrize("variant", ["fixed", "random"])
def test_sampling_loop_is_one_node_and_keeps_its_randomness(variant):
    data, node_counts = export_and_verify(lambda x: index_points(x, sample_with_loop(x, 4, variant)))
    assert (node_counts["FarthestPointSampling"], node_counts["ArgMax"]) == (1, 0)
    network = load_onnx(data)
    assert torch.equal(network(make_clouds(8)), network(make_clouds(8))) == (variant == "fixed")
    assert record_warm_pass(network, (2, 16, 3)) == []


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient * ctx.saved_tensors[0]


def test_detach_and_no_grad_stop_the_gradient():
    def normalize(points):
        with torch.no_grad():
            center, radius = points.mean(1, keepdim=True), points.max(1, keepdim=True).values
        points = (points - center) / radius
        straight_through = (points.round() - points).detach() + points
        return straight_through * points.data + Square.apply(points)

    assert export_and_verify(normalize)[1]["StopGradient"] == 4


def test_masked_assignment_needs_no_nonzero():
    def clamp_by_mask(points):
        capped, mask = torch.ones_like(points), points < 1
        capped[mask] = points[mask]
        capped[points < -1] = -1
        return capped

    assert "NonZero" not in export_and_verify(clamp_by_mask)[1]


def test_squeeze_keeps_the_batch_axis():
    def center(points):
        return points - points.mean(1, keepdim=True).squeeze()[:, None].squeeze(0).squeeze(dim=(0, 2))

    module = PoolingClassifier(center)
    network = load_onnx(export_onnx(module, make_clouds(), points_axis=1, dynamic_points=False))
    torch.testing.assert_close(network(make_clouds()[:1]), module(make_clouds())[:1])


@pytest.mark.parametrize("size", [16, 300, 2**16 + 1])
def test_eye_exports_at_any_size(size):
    """Torch decomposes `eye` with the narrowest integer type that holds its size."""
    export_and_verify(lambda points: points + torch.eye(size, 3)[:16])


def test_pyg_cloud_count_is_exported_for_one_cloud():
    namespace = {"__name__": "torch_geometric.utils"}
    exec("def count_clouds(batch): return int(batch.max()) + 1", namespace)

    def reshape(points):
        batch = torch.arange(points.shape[0]).repeat_interleave(16)
        return points.reshape(namespace["count_clouds"](batch), 16, 3)

    data, _ = export_and_verify(reshape)
    assert onnx.load_from_string(data).graph.input[0].type.tensor_type.shape.dim[0].dim_value == 1
