"""Finds the class scores in what a network returns."""

import re
from typing import Any

from torch import Tensor

from pointproof.errors import InputError
from pointproof.networks.adapter import OutputPath, flatten_output

# Dict keys and field names that hold class scores, in order of preference.
_SCORE_KEY_PATTERNS = ("^logits?$", "logit", "cls_score", "score", "log_prob", "prob", "pred", "out")


def find_scores(output: Any, batch_size: int, class_count: int | None) -> tuple[OutputPath, int]:
    """Return the path of the class scores in `output`, and the number of scores per cloud.

    A network with no scores may return one integer per cloud, which is its class index.
    Raises InputError if no tensor fits `class_count`, or if the choice among several is ambiguous.
    """
    tensors = flatten_output(output)
    widths = {
        path: tensor.numel() // batch_size
        for path, tensor in tensors.items()
        if tensor.is_floating_point() and _has_one_row_per_cloud(tensor, batch_size)
    }
    if class_count:
        exact = {path: width for path, width in widths.items() if width == class_count}
        widths = exact or {path: width for path, width in widths.items() if (width, class_count) == (1, 2)}
    if not widths and (label_paths := _find_label_paths(tensors, batch_size)):
        if not class_count:
            raise InputError("it returns only a class index, so state `classes`")
        widths = dict.fromkeys(label_paths, 1)
    if not widths:
        raise InputError(
            f"for a batch of {batch_size} it returned {_describe_tensors(tensors) or type(output).__name__}, "
            f"but `classes` requires a float tensor of shape [{batch_size}, {class_count or 'classes'}]"
        )
    keys = {path: str(path[-1]).lower() for path in widths if path}
    for pattern in _SCORE_KEY_PATTERNS:
        if named := {path: widths[path] for path, key in keys.items() if re.search(pattern, key)}:
            widths = named
            break
    first_path, first_width = next(iter(widths.items()))
    # In a tuple the scores come first by convention, but (features, scores) exists too.
    is_narrowest = not any(1 < width < first_width for width in widths.values())
    if len(widths) == 1 or (is_narrowest and isinstance(output, tuple | list)):
        return first_path, first_width
    fix = "state `classes`" if len(set(widths.values())) > 1 else "put the right one under the key 'logits'"
    raise InputError(
        f"each of {_describe_tensors({path: tensors[path] for path in widths})} could be the logits: {fix}"
    )


def are_probabilities(scores: Tensor, tolerance: float = 1e-3) -> bool:
    """Return True if each row of `scores` (B, K) is non-negative and sums to 1."""
    return bool((scores >= 0).all() and ((scores.sum(1) - 1).abs() < tolerance).all())


def _find_label_paths(tensors: dict[OutputPath, Tensor], batch_size: int) -> list[OutputPath]:
    """None if there is a float output, which is more likely scores that do not fit `classes`."""
    if any(tensor.is_floating_point() for tensor in tensors.values()):
        return []
    return [path for path, tensor in tensors.items() if tensor.numel() == batch_size]


def _has_one_row_per_cloud(tensor: Tensor, batch_size: int) -> bool:
    """Axes of size 1 may be missing or extra, as in (K,) for one cloud, or (B, K, 1)."""
    sizes = [size for size in tensor.shape if size != 1]
    if batch_size == 1:
        return len(sizes) <= 1 and tensor.numel() > 0
    return sizes[:1] == [batch_size] and len(sizes) <= 2 and tensor.numel() > 0


def _describe_tensors(tensors: dict[OutputPath, Tensor]) -> str:
    return ", ".join(
        f"output{''.join(f'[{key!r}]' for key in path)} ({tensor.dtype}, shape {list(tensor.shape)})"
        for path, tensor in tensors.items()
    )
