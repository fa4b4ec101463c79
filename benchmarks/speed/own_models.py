"""A whole PGD attack on networks that others wrote, against a plain loop on the same module.

`--peers` holds the AOF checkout, and optionally `networks/load.py` with further networks: their `NAMES`, and
`build(name)`, which returns a module in eval mode for 1,024 points. An exported `networks/NAME.onnx` is timed
too when `--networks` names it.
"""

import statistics
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import pointproof
from benchmarks.peers import build_aof_network, import_file
from benchmarks.speed.harness import Setup, format_ratio, measure_seconds, run_isolated
from benchmarks.tables import Row
from pointproof.networks.model import Model

_AOF_NETWORKS = "pointnet", "pointnet2", "dgcnn", "pointconv"
_EPSILON = 0.01


def run_plain_pgd(module: nn.Module, inputs: Tensor, labels: Tensor, step_count: int) -> Tensor:
    """`inputs` are in the module's layout."""
    delta = torch.zeros_like(inputs)
    for _ in range(step_count):
        output = module(inputs + delta.requires_grad_())
        loss = F.cross_entropy(output[0] if isinstance(output, tuple) else output, labels)
        [gradient] = torch.autograd.grad(loss, delta)
        delta = (delta.detach() + _EPSILON / 4 * gradient.sign()).clamp(-_EPSILON, _EPSILON)
    return inputs + delta


def _build_module(peers: Path, name: str, device: str) -> nn.Module:
    if name in _AOF_NETWORKS:
        reference = pointproof.load_model(f"{name}-modelnet40", fused=False, device=device)
        module = build_aof_network(peers, reference)
    else:
        # This repository's `models` package would shadow the peers' directories of that name.
        search_path = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).parents[2]]
        with patch.object(sys, "path", search_path):
            module = import_file(peers / "networks" / "load.py", device).build(name.removesuffix(".onnx"))
    return module.to(device).requires_grad_(False)


def time_network(setup: Setup, peers: Path, name: str) -> tuple[float, float, float, tuple[str, ...]]:
    """Return the seconds of the plain loop, of our attack and of loading, and the fused patterns."""
    module, clouds = _build_module(peers, name, setup.device), setup.sample_clouds(setup.shapes, 1024)
    source = peers / "networks" / name if name.endswith(".onnx") else module
    classes = [f"class-{index}" for index in range(40)]
    models: list[Model] = []

    def attack(step_count: int) -> None:
        # One EOT sample, so that a step is one pass for a random network too.
        pointproof.attack(models[0], clouds, None, "pgd", epsilon=_EPSILON, steps=step_count, draws=1)

    def load_and_warm_up() -> None:
        models.append(pointproof.load_model(source, device=setup.device, classes=classes, points=1024))
        attack(1)

    load_seconds, _ = measure_seconds(load_and_warm_up)
    seconds, _ = measure_seconds(lambda: attack(setup.steps))
    inputs = clouds.mT.contiguous() if models[0].card.layout == "channels-first" else clouds
    labels = torch.zeros(len(clouds), dtype=torch.int64, device=setup.device)
    if inputs.is_cuda:
        run_plain_pgd(module, inputs, labels, 1)  # cuDNN selects its algorithms for each new shape
    # All steps cost the same, so a tenth of them is timed.
    step_count = max(setup.steps // 10, 1)
    plain_seconds, _ = measure_seconds(lambda: run_plain_pgd(module, inputs, labels, step_count))
    return plain_seconds * setup.steps / step_count, seconds, load_seconds, models[0].fused_patterns


def compare_own_models(setup: Setup) -> Iterator[Row]:
    """PGD on a user's module, with scoring, against a plain loop on that module, in seconds."""
    if not (peers := setup.peers):
        return
    max_shapes, max_steps = (3, 20) if setup.device == "cpu" else (32, 50)
    setup = replace(setup, shapes=min(setup.shapes, max_shapes), steps=min(setup.steps, max_steps))
    loader = peers / "networks" / "load.py"
    names = [*_AOF_NETWORKS, *(import_file(loader, setup.device).NAMES if loader.exists() else ())]
    speedups = []
    for name in setup.select_networks(*names) + [name for name in setup.networks if name.endswith(".onnx")]:
        plain_seconds, seconds, load_seconds, patterns = run_isolated(time_network, setup, peers, name).value
        if name not in _AOF_NETWORKS:
            speedups.append(plain_seconds / seconds)
        row: Row = {
            "network": name,
            "shapes × steps": f"{setup.shapes} × {setup.steps}",
            "plain loop": plain_seconds,
            "Pointproof": seconds,
            "ratio": format_ratio(plain_seconds, seconds),
            "loading and first step": load_seconds,
            "fused": ", ".join(patterns),
        }
        yield row
    if speedups:
        mean = format_ratio(statistics.geometric_mean(speedups), 1)
        yield dict.fromkeys(row) | {"network": "geometric mean, without AOF's", "ratio": mean}
