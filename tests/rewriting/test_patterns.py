"""Each spelling of a pattern is recognized, and each near miss is left as it is."""

from functools import partial

import pytest
import torch
from torch import nn

from pointproof.networks.onnx.graph import load_onnx
from tests.rewriting import networks
from tests.rewriting.checks import POINT_COUNT, assert_rewritten, make_clouds
from tests.rewriting.networks import BallNet, EdgeNet, PointNet, build_network


@pytest.mark.parametrize(("layer", "pooling"), list(zip(networks.LAYERS, networks.POOLINGS, strict=True)))
def test_pointwise_layer_under_max_is_fused(layer, pooling):
    network = build_network(PointNet, networks.LAYERS[layer], networks.POOLINGS[pooling])
    assert_rewritten(network, ["pointwise-linear", "linear-max"])


@pytest.mark.parametrize("activation", [nn.GELU(), nn.LeakyReLU(-0.5)], ids=["gelu", "negative-slope"])
def test_max_is_not_moved_past_non_monotonic_activation(activation):
    assert_rewritten(build_network(PointNet, activation=activation), ["batch-norm"], ["linear-max"])


@pytest.mark.parametrize("search", networks.KNN_SEARCHES)
def test_knn_is_recognized(search):
    assert_rewritten(build_network(EdgeNet, networks.KNN_SEARCHES[search]), ["knn", "edge-convolution"])


@pytest.mark.parametrize("gather", networks.GATHERS)
def test_gather_is_recognized(gather):
    assert_rewritten(build_network(EdgeNet, gather=networks.GATHERS[gather]), ["knn", "edge-convolution"])


OTHER_SEARCHES = {
    "farthest": lambda q, p, k: torch.cdist(q, p).topk(k)[1],
    "manhattan": lambda q, p, k: torch.cdist(q, p, 1).topk(k, largest=False)[1],
    "inner-product": lambda q, p, k: (q @ p.mT).topk(k)[1],
    "masked-diagonal": lambda q, p, k: (-torch.cdist(q, p) - 1e4 * torch.eye(p.shape[1])).topk(k)[1],
}


@pytest.mark.parametrize("search", OTHER_SEARCHES)
def test_other_search_is_not_taken_for_knn(search):
    assert_rewritten(build_network(EdgeNet, OTHER_SEARCHES[search]), ["edge-convolution"], ["knn"])


def test_neighbor_order_is_kept_where_it_matters():
    assert_rewritten(build_network(EdgeNet, kernel_width=3), ["knn", "grouping"], ["edge-convolution"])


def test_message_passing_is_an_edge_convolution():
    assert_rewritten(build_network(networks.MessagePassingNet), ["knn", "edge-convolution"])


@pytest.mark.parametrize(
    ("sampler", "query"), [("masks", "sort"), ("stack", "topk"), ("outermost-start", "topk")]
)
def test_set_abstraction_is_recognized(sampler, query):
    network = build_network(BallNet, networks.SAMPLERS[sampler], networks.BALL_QUERIES[query])
    assert_rewritten(network, ["farthest-point-sampling", "ball-query", "set-abstraction"])


def test_sampling_with_capped_distances_is_not_replaced():
    network = build_network(BallNet, partial(networks.sample_with_stack, initial_distance=1.0))
    assert_rewritten(network, ["ball-query"], ["farthest-point-sampling"])


def test_ball_query_with_other_padding_is_not_replaced():
    def query_ball(centers, points, radius, k):
        indices = torch.arange(POINT_COUNT).where(torch.cdist(centers, points) < radius, POINT_COUNT)
        return indices.sort()[0][..., :k].clamp(max=POINT_COUNT - 1)

    assert_rewritten(build_network(BallNet, query_ball=query_ball), ["linear-max"], ["ball-query"])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("arguments", "patterns"),
    [
        ([PointNet], ["linear-max"]),
        ([EdgeNet], ["knn", "edge-convolution"]),
        (
            [BallNet, networks.sample_with_stack, networks.query_ball_by_topk],
            ["farthest-point-sampling", "ball-query", "set-abstraction"],
        ),
    ],
    ids=["pointnet", "edges", "balls"],
)
def test_onnx_graph_is_rewritten(arguments, patterns, tmp_path):
    path = tmp_path / "model.onnx"
    options = {"input_names": ["points"], "dynamic_axes": {"points": {0: "batch"}}, "dynamo": False}
    torch.onnx.export(build_network(*arguments), (make_clouds(2),), path, **options)
    assert_rewritten(load_onnx(path.read_bytes()), patterns, architecture={"name": "onnx"})


class NormalizedGroups(nn.Module):
    """PointMLP's grouping, followed by Point-MAE's concatenation of each group's maximum."""

    def __init__(self):
        super().__init__()
        self.scale, self.shift = nn.Parameter(torch.randn(3)), nn.Parameter(torch.randn(3))
        self.first, self.second, self.third = nn.Linear(6, 8), nn.Linear(8, 128), nn.Linear(256, 5)

    def forward(self, points):
        centers = points[:, :10]
        groups = networks.gather_by_batch_index(points, networks.KNN_SEARCHES["cdist"](centers, points, 8))
        offsets = groups - centers[:, :, None]
        offsets = self.scale * offsets / offsets.flatten(1).std(1).view(-1, 1, 1, 1) + self.shift
        x = self.second(self.first(torch.cat([offsets, centers[:, :, None].expand_as(groups)], 3)).relu())
        return self.third(torch.cat([x.amax(2, keepdim=True).expand_as(x), x], 3)).tanh().mean((1, 2))


def test_linear_layer_is_distributed_over_normalized_and_pooled_groups():
    # "linear-max" needs `second` to be merged into `third`, which leaves the max as its only user.
    assert_rewritten(build_network(NormalizedGroups), ["knn", "grouping", "linear-max"])
