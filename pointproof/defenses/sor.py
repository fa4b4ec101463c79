"""Statistical outlier removal (Zhou et al., 2019). Gradients reach the points that are kept."""

from torch import Tensor

from pointproof.attacks.problem import Helpers
from pointproof.ops.distances import compute_inlier_mask, compute_mean_knn_squared_distances
from pointproof.specs.defenses import SOR, OutlierRemoval


def apply_sor(spec: SOR, clouds: Tensor, helpers: Helpers) -> list[Tensor]:
    return [cloud[keep_mask] for cloud, keep_mask in zip(clouds, find_inliers(spec, clouds), strict=True)]


def find_inliers(spec: OutlierRemoval, clouds: Tensor) -> Tensor:
    """(B, N, C) → a keep mask (B, N)."""
    return compute_inlier_mask(
        compute_mean_knn_squared_distances(clouds[..., :3].detach(), spec.k), spec.alpha
    )
