"""The clouds that an attack or a voting defense would give the network, generated for each batch."""

import copy
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor, nn

from pointproof import zoo
from pointproof.defenses.srs import resample_points
from pointproof.evaluation.attack_runner import run_attack
from pointproof.evaluation.classifier import Batch
from pointproof.evaluation.normals import NormalTransport
from pointproof.networks.fused import fuse
from pointproof.networks.loading import make_model
from pointproof.networks.model import Model, normalize
from pointproof.ops import find_knn, gather_points
from pointproof.specs.attack_base import AttackSpec
from pointproof.specs.cards import Card
from pointproof.specs.voting import VotingDefense
from pointproof.threats.base import Perturbation
from pointproof.training.examples import Examples, compute_radii, map_vectors


def perturb_examples(examples: Examples, network: nn.Module, card: Card, attack: AttackSpec) -> Examples:
    """Return `examples` with the points that `attack` finds against a frozen copy of `network`."""
    batch, device = _build_batch(examples.clouds), examples.clouds.device
    triangles = None if examples.triangles is None else (examples.triangles / batch.radii[..., None]).double()
    frozen_model = Model(card, fuse(copy.deepcopy(network)), device)
    seeds = torch.randint(2**62, (len(examples),)).tolist()
    with torch.enable_grad():
        output = run_attack(
            attack,
            frozen_model,
            batch,
            examples.labels,
            seeds,
            lambda name: _load_helper_model(name, device),
            triangles=triangles,
        )
    delta, clouds = output.perturbation.delta, examples.clouds
    clouds = torch.cat([clouds[..., :3] + delta * batch.radii, batch.channels], -1)
    if output.threat.deforms_surface:
        indices = torch.arange(len(clouds), device=device)
        clouds = map_vectors(
            clouds,
            card.vector_columns[1:],
            lambda normals: NormalTransport(batch.points, normals)(delta, indices),
        )
    return replace(examples, clouds=_apply_point_changes(clouds, output.perturbation, batch, card))


def sample_votes(clouds: Tensor, card: Card, defense: VotingDefense) -> Tensor:
    """(B, N, C) → (B, M, C): one version of each cloud, as the network receives it from `defense`."""
    batch = _build_batch(clouds)
    versions = defense.load()(defense, torch.cat([batch.points, batch.channels], -1), card, batch.radii)
    versions = versions[: len(clouds)]
    if not card.is_built_in and (point_count := versions.shape[1]) < card.point_count_range[0]:
        versions = versions[:, torch.arange(card.points, device=clouds.device) % point_count]
    return normalize(_restore_frame(versions, batch), card)


def _build_batch(clouds: Tensor) -> Batch:
    points = clouds[..., :3]
    centers = points.mean(1, keepdim=True)
    radii = compute_radii(points - centers)
    return Batch((points - centers) / radii, clouds[..., 3:], centers, radii)


def _restore_frame(clouds: Tensor, batch: Batch) -> Tensor:
    return torch.cat([clouds[..., :3] * batch.radii + batch.centers, clouds[..., 3:]], -1)


def _apply_point_changes(clouds: Tensor, perturbation: Perturbation, batch: Batch, card: Card) -> Tensor:
    """Remove and add points, then resample to the size of `clouds` (B, N, C), so that they stay one batch."""
    keep_mask, added, point_count = perturbation.keep_mask, perturbation.added_points, clouds.shape[1]
    if keep_mask is None and added is None:
        return clouds
    if keep_mask is None:
        keep_mask = torch.ones_like(clouds[..., 0], dtype=torch.bool)
    if added is not None:
        channels = gather_points(clouds, find_knn(added.contiguous(), batch.points, 1)[..., 0])[..., 3:]
        clouds = torch.cat([clouds, _restore_frame(torch.cat([added, channels], -1), batch)], 1)
        ranks = torch.arange(added.shape[1], device=added.device)
        keep_mask = torch.cat([keep_mask, ranks < perturbation.count_added_points()[:, None]], 1)
    return normalize(resample_points(clouds, keep_mask, point_count), card)


@cache
def _load_helper_model(name: str, device: torch.device) -> Model:
    directory = zoo.resolve_model_directory(name)
    return make_model(
        zoo.read_card(directory), (directory / zoo.WEIGHTS_FILENAME).read_bytes(), device=device
    )
