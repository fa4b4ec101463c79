"""Losses on logits (..., B, C) with classes (B,). An attack minimizes them."""

import torch
import torch.nn.functional as F
from torch import Tensor


def compute_margin(logits: Tensor, classes: Tensor, soft: bool = False) -> Tensor:
    """(..., B): each class's logit minus the maximum of the others, or with `soft` their log-sum-exp."""
    class_mask = build_class_mask(logits, classes)
    others = logits.masked_fill(class_mask, -torch.inf)
    return logits.where(class_mask, 0).sum(-1) - (others.logsumexp(-1) if soft else others.amax(-1))


def compute_cross_entropy_loss(soft_lead: Tensor, is_targeted: bool) -> Tensor:
    """The cross-entropy of the target or, negated, of the label, without the rounding of 1 − probability."""
    return F.softplus(soft_lead) if is_targeted else -F.softplus(-soft_lead)


def compute_logit_difference(logits: Tensor, classes: Tensor, other_classes: Tensor) -> Tensor:
    """(..., B): the logit of each of `classes` minus that of `other_classes`."""
    first, second = (logits.where(build_class_mask(logits, c), 0).sum(-1) for c in (classes, other_classes))
    return first - second


def rank_wrong_classes(logits: Tensor, labels: Tensor) -> Tensor:
    """logits (B, C) → (B, C − 1): the classes other than `labels`, the likeliest first."""
    return logits.masked_fill(build_class_mask(logits, labels), torch.inf).argsort(1, descending=True)[:, 1:]


def build_class_mask(logits: Tensor, classes: Tensor) -> Tensor:
    """(B, C), one-hot."""
    return torch.arange(logits.shape[-1], device=logits.device) == classes[:, None]
