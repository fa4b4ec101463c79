"""Attacks that deform a mesh or stay on it: their strength, their controls and the published baseline."""

from collections.abc import Iterator, Sequence
from statistics import mean
from typing import Any

import numpy as np

import pointproof
from benchmarks.speed.harness import Setup
from benchmarks.speed.strength import measure_work
from benchmarks.tables import Row
from pointproof.analysis.statistics import compute_wilson_interval
from pointproof.library.attack import Attacked
from pointproof.networks.model import Model
from pointproof.runtime import configure_process
from pointproof.shapes.kd_tree import build_kd_tree
from pointproof.shapes.sample import sample_surface
from pointproof.shapes.shape import Shape

# Each model with its budgets. The face models run only if `--networks` names them, on a `--data` of faces.
_MODELS = {
    "pointnet": ("pointnet-modelnet40-aug", (0.05, 0.1)),
    "dgcnn": ("dgcnn-modelnet40-aug", (0.05, 0.1)),
    "pointnet-faces": ("pointnet-faces", (0.02,)),
    "dgcnn-faces": ("dgcnn-faces", (0.02,)),
}
_HAUSDORFF_POINT_COUNT = 100_000
# At its published 0.1, both attacks fool nearly every sample, which compares only their times.
_MESH_ATTACK_EPSILON = 0.05
_OPTIONS = "smoothing=0", "smoothing=2", "heading=true", "noise=0.02", "transfer=true"


def _iterate_models(setup: Setup, *defaults: str) -> Iterator[tuple[Model, tuple[float, ...]]]:
    configure_process(setup.threads)
    for network in setup.select_networks(*_MODELS) if setup.networks else defaults:
        name, epsilons = _MODELS[network]
        model = pointproof.load_model(name, device=setup.device)
        pointproof.attack(model, Setup().load_shapes(1), None, "pgd", steps=1)  # loads the kernels
        yield model, epsilons


def _attack_meshes(
    setup: Setup, model: Model, meshes: Sequence[Shape], labels: Sequence[str], attack: str, **options: Any
) -> tuple[float, Attacked]:
    """Return the seconds for each mesh, with subdivision and scoring, and the output."""
    seconds, output = measure_work(setup, lambda: pointproof.attack(model, meshes, labels, attack, **options))
    return seconds / len(meshes), output


def _format_rate(rates: Sequence[float]) -> str | None:
    """The mean of one rate for each shape, in percent, with a Wilson interval that counts shapes."""
    if not rates:
        return None
    low, high = compute_wilson_interval(mean(rates), len(rates))
    return f"{100 * mean(rates):.1f} ({100 * low:.0f}–{100 * high:.0f})"


def _list_fresh_rates(output: Attacked) -> list[float]:
    return [result.resampled.rate for result in output.results if result.success is not None]


def measure_mesh_deform(setup: Setup) -> Iterator[Row]:
    """Fresh samples fooled by `mesh-deform` and by a random deformation, in percent."""
    meshes, labels = setup.load_labeled_shapes(setup.shapes)
    for model, epsilons in _iterate_models(setup, "pointnet", "dgcnn"):
        for epsilon in epsilons:
            seconds, output = _attack_meshes(setup, model, meshes, labels, f"mesh-deform:epsilon={epsilon}")
            _, control = _attack_meshes(
                setup, model, meshes, labels, f"noise:bound=deformation,epsilon={epsilon}"
            )
            yield {
                "model": model.card.name,
                "ε": epsilon,
                f"correct of {len(meshes)}": len(_list_fresh_rates(output)),
                "meshes fooled": int(output.success.sum()),
                "fresh samples fooled": _format_rate(_list_fresh_rates(output)),
                "control": _format_rate(_list_fresh_rates(control)),
                "seconds a mesh": seconds,
            }


def measure_mesh_options(setup: Setup) -> Iterator[Row]:
    """Fresh samples fooled by `mesh-deform` with each option: plain, augmented, and on another model."""
    meshes, labels = setup.load_labeled_shapes(setup.shapes)
    for model, _ in _iterate_models(setup, "pointnet"):
        for option in _OPTIONS:
            attack = f"mesh-deform:{option}"
            seconds, output = _attack_meshes(
                setup, model, meshes, labels, attack, transfer_to=["pointnet2-modelnet40"]
            )
            correct = [result for result in output.results if result.success is not None]
            transfers = [e for result in correct for e in result.evaluations if e.success is not None]
            yield {
                "option": option,
                f"correct of {len(meshes)}": len(correct),
                "fresh samples fooled": _format_rate(_list_fresh_rates(output)),
                "augmented": _format_rate([result.augmented.rate for result in correct if result.augmented]),
                "on PointNet++": _format_rate([evaluation.resampled.rate for evaluation in transfers]),
                "seconds a mesh": seconds,
            }


def _compute_hausdorff(output: Attacked) -> float:
    """Between dense samples of the first clean and adversarial surfaces, on the unit sphere."""
    cloud, rng = output.clean[0, :, :3].numpy(), np.random.default_rng(0)
    radius = np.linalg.norm(cloud - cloud.mean(0), axis=1).max()
    first, second = (
        sample_surface(meshes[0], _HAUSDORFF_POINT_COUNT, rng).points / radius
        for meshes in (output.clean_meshes, output.meshes)
    )
    return max(build_kd_tree(a).query(b)[0].max() for a, b in ((first, second), (second, first)))


def compare_mesh_attack(setup: Setup) -> Iterator[Row]:
    """One of `mesh-attack`'s ten runs, then `mesh-deform` with ε no larger than its Hausdorff distance."""
    meshes, labels = setup.load_labeled_shapes(setup.shapes)
    for model, _ in _iterate_models(setup, "pointnet"):
        for mesh, label in zip(meshes, labels, strict=True):
            row: Row = {"model": model.card.name, "mesh": label}
            attack = f"mesh-attack:restarts=1,epsilon={_MESH_ATTACK_EPSILON}"
            for name in "mesh-attack", "mesh-deform":
                seconds, output = _attack_meshes(setup, model, [mesh], [label], attack)
                hausdorff, rates = _compute_hausdorff(output), _list_fresh_rates(output)
                row |= {
                    f"{name}: % fooled": round(100 * rates[0]) if rates else None,
                    f"{name}: Hausdorff": f"{hausdorff:.3f}",
                    f"{name}: seconds": seconds,
                }
                attack = f"mesh-deform:epsilon={min(hausdorff, _MESH_ATTACK_EPSILON)}"
            yield row


def measure_triangle_budget(setup: Setup) -> Iterator[Row]:
    """Meshes fooled by `auto` with every point on its own triangle, in percent."""
    return _measure_auto(setup, "auto:bound=triangle,epsilon=1")


def measure_surface_budget(setup: Setup) -> Iterator[Row]:
    """Meshes fooled by `auto` with every point on the surface, within 0.3 of where it was, in percent."""
    return _measure_auto(setup, "auto:bound=surface,epsilon=0.3")


def _measure_auto(setup: Setup, attack: str) -> Iterator[Row]:
    meshes, labels = setup.load_labeled_shapes(setup.shapes)
    for model, _ in _iterate_models(setup, "pointnet"):
        seconds, output = _attack_meshes(setup, model, meshes, labels, attack)
        successes = [result.success for result in output.results if result.success is not None]
        yield {
            "model": model.card.name,
            f"correct of {len(meshes)}": len(successes),
            "fooled": sum(successes),
            "ASR": _format_rate(successes),
            "seconds a mesh": seconds,
        }
