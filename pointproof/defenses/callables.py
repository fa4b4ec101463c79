"""Runs a researcher's function as a defense."""

from torch import Tensor

from pointproof.attacks.problem import Helpers
from pointproof.errors import PointproofError
from pointproof.shapes.kd_tree import build_kd_tree
from pointproof.specs.callables import CallableDefense


def apply_callable_defense(spec: CallableDefense, clouds: Tensor, helpers: Helpers) -> list[Tensor]:
    """(B, N, C) → B clouds (M, C)."""
    output = spec.function(clouds.clone())
    is_iterable = isinstance(output, list | tuple) or (isinstance(output, Tensor) and output.dim() > 0)
    results = list(output) if is_iterable else []
    column_count = clouds.shape[2]
    if len(results) != len(clouds) or not all(
        isinstance(cloud, Tensor) and cloud.shape[1:] == (column_count,) and len(cloud) for cloud in results
    ):
        actual = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise PointproofError(
            f"Defense {spec.name!r} must return a tensor ({len(clouds)}, M, {column_count}) or a list of "
            f"{len(clouds)} tensors (M, {column_count}) with M > 0, but returned {actual}."
        )
    return [_attach_gradient(result.to(cloud), cloud) for result, cloud in zip(results, clouds, strict=True)]


def _attach_gradient(result: Tensor, cloud: Tensor) -> Tensor:
    """Pass gradients straight through a function that has none, which would otherwise seem robust (BPDA).

    A point of `result` (M, C) follows the same row of `cloud` (N, C), or the nearest if M differs from N.
    """
    if result.requires_grad or not cloud.requires_grad:
        return result
    if len(result) != len(cloud):
        tree = build_kd_tree(cloud[:, :3].numpy(force=True))
        cloud = cloud[tree.query(result[:, :3].nan_to_num().numpy(force=True))[1]]
    return result + (cloud - cloud.detach())
