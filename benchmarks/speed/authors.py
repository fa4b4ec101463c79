"""AOF and ε-Mesh against their authors' code, on the same device."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
import trimesh
from torch import Tensor

import pointproof
from benchmarks import peers
from benchmarks.speed.harness import Setup, format_ratio, measure_seconds, run_isolated
from benchmarks.tables import Row
from pointproof.networks.model import Model
from pointproof.shapes.example import make_example_chair
from pointproof.shapes.read import read_shape
from pointproof.shapes.shape import Shape

NETWORKS = "pointnet", "pointnet2", "dgcnn", "pointconv"
_AOF_RESTARTS, _AOF_STEPS = 2, 200
_EPS_MESH_STEPS, _FACE_POINTS = 250, 12_000


def run_authors_aof(
    setup: Setup, network: torch.nn.Module, clouds: Tensor, labels: Tensor, *counts: int
) -> Tensor:
    """`counts` are the restarts and the steps."""
    directory = setup.peers / "AOF" / "baselines" / "attack"
    aof, losses, clipping = (
        peers.import_file(directory / name, setup.device)
        for name in ("CW/AOF.py", "util/adv_utils.py", "util/clip_utils.py")
    )
    with peers.run_legacy_code(setup.device):
        loss, clip = losses.UntargetedLogitsAdvLoss(30), clipping.ClipPointsLinf(0.18)
        attack = aof.CWAOF(network, loss, None, 0.01, *counts, GAMMA=0.25, clip_func=clip)
        return torch.from_numpy(attack.attack(clouds, labels)[1]).to(clouds)


def time_authors_aof(setup: Setup, name: str) -> tuple[float, float]:
    """Seconds for each cloud: a default attack, and a step. Every step costs the same, so a few are timed."""
    model = pointproof.load_model(f"{name}-modelnet40", fused=False, device=setup.device)
    # On a CPU, a batch only makes this code slower for each cloud.
    clouds = setup.sample_clouds(1 if setup.device == "cpu" else setup.shapes, 1024)
    network, labels = peers.build_aof_network(setup.peers, model), _predict(model, clouds)
    _, short, long = (
        measure_seconds(lambda steps=steps: run_authors_aof(setup, network, clouds, labels, 1, steps))[0]
        for steps in (5, 5, 20)
    )
    step_seconds = (long - short) / 15
    run_seconds = long + (_AOF_STEPS - 20) * step_seconds
    return _AOF_RESTARTS * run_seconds / len(clouds), step_seconds / len(clouds)


def time_aof(setup: Setup, name: str) -> tuple[float, float, str]:
    """Seconds for each cloud: a default attack with its basis and scoring, and a step; and the result."""
    model, clouds = (
        pointproof.load_model(f"{name}-modelnet40", device=setup.device),
        setup.sample_clouds(setup.shapes, 1024),
    )
    labels = _predict(model, clouds)

    def attack(clouds: Tensor, **parameters: object) -> Tensor:
        return pointproof.attack(model, clouds, labels, "aof", protocol="paper", **parameters).points

    # Each call gets the points in another order, so that no spectral basis is cached.
    attack(clouds.flip(1), **({"steps": 2, "restarts": 1} if setup.device == "cpu" else {}))
    seconds, adversarial = measure_seconds(lambda: attack(clouds))
    counts = (2, 10) if setup.device == "cpu" else (10, 60)
    short, long = (
        measure_seconds(
            lambda steps=steps: attack(clouds.roll(steps, 1), steps=steps, restarts=1, overshoot=None)
        )[0]
        for steps in counts
    )
    step_seconds = (long - short) / (counts[1] - counts[0])
    return seconds / len(clouds), step_seconds / len(clouds), _describe_result(model, clouds, adversarial)


def compare_aof_speed(setup: Setup) -> Iterator[Row]:
    """Default AOF against its authors' code, in milliseconds for each cloud."""
    for name in setup.select_networks(*NETWORKS):
        peer_attack, peer_step = (
            run_isolated(time_authors_aof, setup, name).value if setup.peers else (None, None)
        )
        attack, step, result = run_isolated(time_aof, setup, name).value
        yield {
            "network": name,
            "authors'": peer_attack and 1000 * peer_attack,
            "Pointproof": 1000 * attack,
            "ratio": format_ratio(peer_attack, attack),
            "authors' step": peer_step and 1000 * peer_step,
            "step": 1000 * step,
            "step ratio": format_ratio(peer_step, step),
            "result": result,
        }


def compare_aof_strength(setup: Setup) -> Iterator[Row]:
    """Default AOF and its authors' whole run: successes, mean L2, and transfer to the other networks."""
    models = {name: pointproof.load_model(f"{name}-modelnet40", device=setup.device) for name in NETWORKS}
    clouds = setup.sample_clouds(setup.shapes, 1024)
    for name in setup.select_networks(*NETWORKS):
        model, labels = models[name], _predict(models[name], clouds)
        results = {
            "Pointproof": pointproof.attack(model, clouds, labels, "aof", protocol="paper").points,
            "no early stopping": pointproof.attack(
                model, clouds, labels, "aof", protocol="paper", overshoot=None
            ).points,
        }
        if setup.peers:
            reference = pointproof.load_model(f"{name}-modelnet40", fused=False, device=setup.device)
            network = peers.build_aof_network(setup.peers, reference)
            results["authors'"] = run_authors_aof(setup, network, clouds, labels, _AOF_RESTARTS, _AOF_STEPS)
        for code, adversarial in results.items():
            others = [other for other in models.values() if other is not model]
            transfer = torch.cat(
                [_predict(other, adversarial) != _predict(other, clouds) for other in others]
            )
            yield {
                "network": name,
                "code": code,
                "result": _describe_result(model, clouds, adversarial),
                "transfer": f"{transfer.float().mean():.1%}",
            }


def time_authors_eps_mesh(setup: Setup, name: str) -> float:
    model = pointproof.load_model(f"{name}-faces", fused=False, device=setup.device)
    network = peers.build_eps_mesh_network(setup.peers, model)
    module = peers.import_file(setup.peers / "e-mesh-attack" / "attacks" / "epsmesh.py", setup.device)
    mesh = _load_face(setup)
    triangles = torch.from_numpy(mesh.vertices[mesh.faces])[None].float().to(setup.device)
    triangles = triangles - triangles.mean((1, 2))
    triangles = triangles / triangles.mean(2).norm(dim=-1).max()
    normals = torch.linalg.cross(
        triangles[:, :, 1] - triangles[:, :, 0], triangles[:, :, 2] - triangles[:, :, 0]
    )
    label = torch.zeros(1, dtype=torch.int64)

    def attack(step_count: int) -> None:
        attacker = module.EpsMeshAttack(network, setup.device, alpha=0.1, steps=step_count)
        attacker.attack(triangles.mean(2), label, triangles, normals)

    attack(1)
    step_count = 3 if setup.device == "cpu" else 50
    return measure_seconds(lambda: attack(step_count))[0] * _EPS_MESH_STEPS / step_count


def time_eps_mesh(setup: Setup, name: str) -> float:
    sizes = {"points": _FACE_POINTS, "point_range": (_FACE_POINTS, _FACE_POINTS)}
    model, mesh = pointproof.load_model(f"{name}-faces", device=setup.device, **sizes), _load_face(setup)
    pointproof.attack(model, [mesh], None, "eps-mesh", steps=3)
    return measure_seconds(lambda: pointproof.attack(model, [mesh], None, "eps-mesh", steps=_EPS_MESH_STEPS))[
        0
    ]


def compare_eps_mesh_speed(setup: Setup) -> Iterator[Row]:
    """250 steps of ε-Mesh on 12,000 triangles against its authors' code, in seconds."""
    for name in setup.select_networks("pointnet", "dgcnn"):
        peer_seconds = run_isolated(time_authors_eps_mesh, setup, name).value if setup.peers else None
        seconds = run_isolated(time_eps_mesh, setup, name).value
        yield {
            "network": name,
            "authors'": peer_seconds,
            "Pointproof": seconds,
            "ratio": format_ratio(peer_seconds, seconds),
        }


def _load_face(setup: Setup) -> Shape:
    if setup.face:
        with setup.face.open("rb") as file:
            mesh = read_shape(file, setup.face.name)
    else:
        chair = make_example_chair()
        mesh = Shape(*map(np.asarray, trimesh.remesh.subdivide_to_size(chair.vertices, chair.faces, 0.02)))
    return replace(mesh, faces=mesh.faces[:_FACE_POINTS])


@torch.no_grad()
def _predict(model: Model, clouds: Tensor) -> Tensor:
    return torch.cat([model.run(part).argmax(1) for part in clouds.split(16)])


def _describe_result(model: Model, clouds: Tensor, adversarial: Tensor) -> str:
    fooled_count = (_predict(model, adversarial) != _predict(model, clouds)).sum()
    return f"{fooled_count}/{len(clouds)}, L2 {(adversarial - clouds).flatten(1).norm(dim=1).mean():.2f}"
