"""One forward pass and the gradient at its input."""

from collections.abc import Iterator
from contextlib import nullcontext

import torch

import pointproof
from benchmarks.speed.harness import Setup, format_ratio, measure_milliseconds, run_isolated
from benchmarks.tables import Row
from pointproof.networks.loading import make_model
from pointproof.networks.model import Model
from pointproof.networks.neighbor_search import NeighborSearch
from pointproof.networks.packaging import package_model
from pointproof.ops.dispatch import use_reduced_precision
from pointproof.runtime import use_bfloat16_matmul
from pointproof.zoo import get_zoo_card

NETWORKS = "pointnet", "pointnet2", "dgcnn", "pointconv"
# The matrix multiplications of a fused forward and backward pass at 1,024 points, in 10⁹ multiply-adds.
_GIGA_MULTIPLY_ADDS = {"pointnet": 0.47, "pointnet2": 1.0, "dgcnn": 1.54, "pointconv": 2.15}


def time_pass(
    setup: Setup, network: str, variant: str, batch_size: int = 1, point_count: int = 1024
) -> float:
    """Return the milliseconds per cloud."""
    model = pointproof.load_model(
        f"{network}-modelnet40", fused=variant in ("fused", "float32"), device=setup.device
    )
    if variant == "compiled":
        # Otherwise its 512 iterations are unrolled.
        NeighborSearch.sample_farthest_points = torch.compiler.disable(NeighborSearch.sample_farthest_points)
        model = torch.compile(model)
    if variant == "onnx":
        card, graph = package_model(model.network, {"name": "own", "classes": model.card.classes})
        model = make_model(card, graph, device=setup.device)
    return _time_model(setup, model, variant == "fused", batch_size, point_count)


def time_imported_pass(setup: Setup, fused: bool) -> float:
    classes = get_zoo_card("pointnet-modelnet40").classes
    model = pointproof.load_model(setup.checkpoint, fused=fused, device=setup.device, classes=classes)
    return _time_model(setup, model, fused, 1, 1024)


def _time_model(setup: Setup, model: Model, is_reduced: bool, batch_size: int, point_count: int) -> float:
    clouds = setup.sample_clouds(batch_size, point_count).requires_grad_()
    with use_reduced_precision() if is_reduced else nullcontext():
        return (
            measure_milliseconds(lambda: torch.autograd.grad(model(clouds)[:, 0].sum(), clouds)) / batch_size
        )


def measure_matmul_throughput(setup: Setup) -> float:
    """Return the 10⁹ multiply-adds per second of one large matrix multiplication in torch."""
    matrix = torch.randn(2048, 2048, device=setup.device)
    with use_bfloat16_matmul():
        return 2048**3 / measure_milliseconds(lambda: matrix @ matrix) / 1e6


def compare_with_peers(setup: Setup) -> Iterator[Row]:
    """Forward pass and input gradient of one cloud of 1,024 points, in milliseconds."""
    throughput = run_isolated(measure_matmul_throughput, setup).value
    for network in setup.select_networks(*NETWORKS):
        times = {
            variant: run_isolated(time_pass, setup, network, variant).value
            for variant in ("reference", "compiled", "float32", "fused")
        }
        fastest_peer = min(filter(None, [times["reference"], times["compiled"]]))
        utilization = 1000 * _GIGA_MULTIPLY_ADDS[network] / times["fused"] / throughput
        yield {
            "network": network,
            **times,
            "float32 against reference": format_ratio(times["reference"], times["float32"]),
            "fused against the fastest peer": format_ratio(fastest_peer, times["fused"]),
            f"fused, of {2 * throughput:.0f} GFLOP/s": f"{utilization:.0%}",
        }


def compare_sizes(setup: Setup) -> Iterator[Row]:
    """Milliseconds per cloud and process memory at other sizes. A dash exceeded the time or memory limit."""
    for network in setup.select_networks(*NETWORKS):
        for batch_size, point_count in (1, 256), (32, 1024), (1, 4096), (1, 12_000):
            reference, fused = (
                run_isolated(time_pass, setup, network, variant, batch_size, point_count)
                for variant in ("reference", "fused")
            )
            yield {
                "network": network,
                "batch": batch_size,
                "points": point_count,
                "reference": reference.value,
                "fused": fused.value,
                "ratio": format_ratio(reference.value, fused.value),
                "reference MB": reference.megabytes,
                "fused MB": fused.megabytes,
            }


def compare_imported_models(setup: Setup) -> Iterator[Row]:
    """Forward pass and input gradient of imported models and their reference modules, in milliseconds."""
    cases = {
        f"{name} as ONNX": (time_pass, [name, "reference"], [name, "onnx"]) for name in ("pointnet", "dgcnn")
    }
    if setup.checkpoint:
        cases[setup.checkpoint.name] = time_imported_pass, [False], [True]
    for name, (case, *variants) in cases.items():
        reference, imported = (run_isolated(case, setup, *variant).value for variant in variants)
        yield {
            "model": name,
            "reference": reference,
            "in Pointproof": imported,
            "ratio": format_ratio(reference, imported),
        }
