"""The operators of Pointproof's own ONNX domain: sampling, neighbor search and `detach`."""

from torch import Tensor

from pointproof.networks.drop_ins import custom_ops
from pointproof.networks.drop_ins.search import draw_start_indices
from pointproof.networks.onnx.limits import check_length, check_size
from pointproof.networks.onnx.operators.signature import Ints, Operator

DOMAIN = "pointproof"
DOMAIN_VERSION = 1


def _sample_farthest_points(points: Tensor, count: Ints, starts: Tensor) -> Tensor:
    check_size([len(points), count[0]])
    check_length(count[0])
    return custom_ops.sample_farthest_points(points, count[0], starts)


def _find_knn(queries: Tensor, points: Tensor, k: Ints) -> Tensor:
    check_size([*queries.shape[:2], k[0]])
    return custom_ops.find_knn(queries, points, k[0])


def _query_ball(centers: Tensor, points: Tensor, k: Ints, *, radius: float) -> Tensor:
    check_size([*centers.shape[:2], k[0]])
    return custom_ops.query_ball(centers, points, radius, k[0])


OPERATORS: dict[str, Operator] = {
    f"{DOMAIN}::BallQuery": _query_ball,
    f"{DOMAIN}::FarthestPointSampling": _sample_farthest_points,
    f"{DOMAIN}::NearestNeighbors": _find_knn,
    f"{DOMAIN}::RandomStartIndices": draw_start_indices,
    f"{DOMAIN}::StopGradient": lambda x: x.detach(),
}
