"""PGD against Foolbox, and the parts of an attack other than the network."""

from collections.abc import Iterator

import numpy as np
import torch

import pointproof
from benchmarks.speed.authors import NETWORKS
from benchmarks.speed.harness import Setup, format_ratio, measure_milliseconds, measure_seconds, run_isolated
from benchmarks.tables import Row
from pointproof.library.models import ModelRegistry
from pointproof.ops import TriangleProjector, build_low_pass_filter
from pointproof.shapes.example import make_example_chair
from pointproof.shapes.sample import sample_surface
from pointproof.specs.defenses import DEFENSES

_EPSILON = 0.05


def time_pgd(setup: Setup, network: str, library: str) -> tuple[float, bool]:
    """Seconds for one cloud, and whether it is misclassified."""
    model = pointproof.load_model(f"{network}-modelnet40", fused=library == "pointproof", device=setup.device)
    clouds = setup.sample_clouds(1, 1024)
    labels = model.run(clouds).argmax(1)

    def attack(steps: int) -> torch.Tensor:
        if library == "pointproof":
            options = {"epsilon": _EPSILON, "steps": steps, "protocol": "paper"}
            return pointproof.attack(model, clouds, labels, "pgd", **options).points
        import foolbox

        step_size = _EPSILON * max(1 / 25, 2.5 / steps)
        pgd = foolbox.attacks.LinfPGD(abs_stepsize=step_size, steps=steps, random_start=False)
        wrapped = foolbox.PyTorchModel(model.network, bounds=(-1, 1), device=clouds.device)
        return pgd(wrapped, clouds, labels, epsilons=_EPSILON)[1]

    attack(1)
    seconds, adversarial = measure_seconds(lambda: attack(setup.steps))
    return seconds, bool(model.run(adversarial).argmax(1) != labels)


def compare_with_foolbox(setup: Setup) -> Iterator[Row]:
    """PGD at L∞ 0.05 on one cloud, against Foolbox's on the reference model, in seconds."""
    for network in setup.select_networks(*NETWORKS):
        (peer_seconds, peer_success), (seconds, success) = (
            run_isolated(time_pgd, setup, network, library).value for library in ("foolbox", "pointproof")
        )
        yield {
            "network": network,
            "Foolbox": peer_seconds,
            "Pointproof": seconds,
            "ratio": format_ratio(peer_seconds, seconds),
            "success": f"{peer_success}, {success}",
        }


def time_defense(setup: Setup, name: str) -> float:
    spec, models, clouds = DEFENSES[name](), ModelRegistry(), setup.sample_clouds(1, 1024)
    models.add(pointproof.load_model("pointnet-modelnet40", device=setup.device))
    with torch.no_grad():
        return measure_milliseconds(lambda: spec.load()(spec, clouds[:, torch.randperm(1024)], models.load))


def time_low_pass_filter(setup: Setup, point_count: int) -> float:
    clouds = setup.sample_clouds(1, point_count)
    return measure_milliseconds(
        lambda: build_low_pass_filter(clouds[:, torch.randperm(point_count)], 100, 30)
    )


def time_triangle_projection(setup: Setup, point_count: int) -> float:
    sample = sample_surface(make_example_chair(), point_count, np.random.default_rng(0))
    corners = torch.from_numpy(sample.triangles - sample.points[:, None])[None].to(setup.device)
    projector, delta = TriangleProjector(corners, torch.float32), torch.randn_like(corners[:, :, 0]).float()
    return measure_milliseconds(lambda: projector.project_nearest(delta))


def time_parts(setup: Setup) -> Iterator[Row]:
    """Defenses and the parts of attacks, for one cloud."""
    cases = [(name, 1024, time_defense, name) for name in setup.defenses or DEFENSES]
    for point_count in 1024, 12_000:
        cases += [("AOF's basis", point_count, time_low_pass_filter, point_count)]
        cases += [("ε-Mesh's projection", point_count, time_triangle_projection, point_count)]
    for name, point_count, case, argument in cases:
        yield {"part": name, "points": point_count, "ms": run_isolated(case, setup, argument).value}
