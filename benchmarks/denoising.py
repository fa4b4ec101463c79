"""How far noisy clouds lie from their surfaces, before and after each learned defense.

python -m benchmarks.denoising MESHES [--limit 4]
"""

import argparse
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import pointproof
from pointproof.shapes.datasets import read_dataset_path
from pointproof.shapes.kd_tree import build_kd_tree
from pointproof.shapes.sample import sample_surface
from pointproof.shapes.shape import Shape
from pointproof.specs.defense_base import DefenseSpec
from pointproof.specs.defenses import ConvONetOpt, DUPNet, ONetOpt, ONetRemesh

_POINT_COUNT, _DENSE_POINT_COUNT, _NOISE = 1024, 200_000, 0.02
_DEFENSES = DUPNet(), ConvONetOpt(), ConvONetOpt(refresh=1), ONetOpt(), ONetOpt(refresh=1), ONetRemesh()

_load_model = cache(pointproof.load_model)
Surface = tuple[Tensor, Callable[[Tensor], float]]
"""Points (N, 3) of a surface on the unit sphere, and a function from a cloud to its mean distance from it."""


def make_sphere_surface() -> Surface:
    points = torch.randn(_POINT_COUNT, 3, generator=torch.Generator().manual_seed(1))
    return points / points.norm(dim=1, keepdim=True), lambda cloud: float(
        (cloud.norm(dim=1) - 1).abs().mean()
    )


def make_mesh_surface(mesh: Shape) -> Surface:
    dense = sample_surface(mesh, _DENSE_POINT_COUNT, np.random.default_rng(0)).points
    dense = dense - dense.mean(0)
    dense /= np.linalg.norm(dense, axis=1).max()
    tree = build_kd_tree(dense)
    return torch.from_numpy(dense[:_POINT_COUNT]).float(), lambda cloud: float(
        np.mean(tree.query(cloud.numpy())[0])
    )


def measure_distances(surfaces: Sequence[Surface], defense: DefenseSpec | None) -> list[float]:
    """Add seeded noise to each surface's points, apply `defense`, and return each mean distance."""
    torch.manual_seed(0)
    clouds = torch.stack([points + _NOISE * torch.randn_like(points) for points, _ in surfaces])
    defended = (
        defense.load()(defense, clouds, lambda name: _load_model(name, device="cpu")) if defense else clouds
    )
    return [measure(cloud.detach()) for (_, measure), cloud in zip(surfaces, defended, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("meshes", type=Path, help="A data set of z-up meshes.")
    parser.add_argument("--limit", type=int, default=4, help="How many meshes, each of another class.")
    arguments = parser.parse_args()
    meshes: dict[str, Shape] = {}
    for entry in read_dataset_path(arguments.meshes):
        if entry.shape:
            meshes.setdefault(entry.label, entry.shape)
        if len(meshes) == arguments.limit:
            break
    surfaces = [make_sphere_surface(), *map(make_mesh_surface, meshes.values())]
    print(f"| Defense | Sphere | Meshes ({', '.join(meshes)}) |\n|---|---|---|")
    for defense in None, *_DEFENSES:
        sphere, *others = measure_distances(surfaces, defense)
        name = f"`{defense.variant}`" if defense else "None"
        print(f"| {name} | {sphere:.4f} | {np.mean(others):.4f} |", flush=True)


if __name__ == "__main__":
    main()
