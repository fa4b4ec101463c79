"""Runs each attack and its authors' code on PointNet, on one CPU thread, with shortened runs.

The directory given as `--peers` holds checkouts of code-roamer/AOF, jeromerony/adversarial-library,
shikiw/SI-Adv, Gorilla-Lab-SCUT/GeoA3, TRLou/HiT-ADV, the-full/OPS and Wuziyi616/IF-Defense. The last
needs scikit-learn.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

import pointproof
from benchmarks.attack_ports.legacy import run_on_cpu
from benchmarks.attack_ports.ports import PORTS, LogitsNetwork, Peers, Port
from benchmarks.peers import build_aof_network
from benchmarks.tables import Row, print_table
from pointproof.evaluation.distances import compute_distances
from pointproof.networks.model import Model

_MODEL, _SURROGATE = "pointnet-modelnet40", "pointnet-modelnet40-aug"


def load_clouds(path: Path, model: Model, cloud_count: int) -> tuple[Tensor, Tensor]:
    """Random clouds of an NPZ data set that `model` classifies correctly, and their labels."""
    data = np.load(path)
    indices = np.random.default_rng(0).permutation(len(data["labels"]))[: 2 * cloud_count]
    clouds = torch.from_numpy(data["points"][indices]).float()
    clouds -= clouds.mean(1, keepdim=True)
    clouds /= clouds.norm(dim=2).amax(1)[:, None, None]
    labels = torch.tensor(
        [model.card.classes.index(name) for name in data["classes"][data["labels"][indices]]]
    )
    is_correct = model(clouds.to(model.device)).argmax(1).cpu() == labels
    return clouds[is_correct][:cloud_count], labels[is_correct][:cloud_count]


def compare_functions(port: Port, peers: Peers) -> Row:
    """The relative errors of a function's value, and of its gradient along a random projection."""
    with run_on_cpu():
        inputs, *functions = port.list_functions(peers)
        inputs = inputs.clone().requires_grad_()
        values = [function(inputs) for function in functions]
    projection = torch.randn_like(values[0])
    gradients = [torch.autograd.grad(value, inputs, projection)[0] for value in values]
    errors = [((ours - theirs).norm() / theirs.norm()).item() for theirs, ours in (values, gradients)]
    return {"attack": port.attack.partition(":")[0], "value error": errors[0], "gradient error": errors[1]}


def compare_runs(port: Port, model: Model, cases: Sequence[Peers]) -> Row:
    """Successes, mean distances over the shapes that both fooled, passes, and CPU time."""
    clouds, labels, targets = (
        torch.cat([getattr(c, key) for c in cases]) for key in ("cloud", "label", "target")
    )
    options = {"targets": targets if port.is_targeted else None, "protocol": "paper"}
    pointproof.attack(model, clouds[:1], None, port.attack, steps=2)  # loads the kernels
    our_passes, their_passes, start = [], [], time.process_time()
    with model.network.register_forward_hook(lambda _, inputs, output: our_passes.append(len(output))):
        output = pointproof.attack(model, clouds, labels, port.attack, **options)
    our_seconds = time.process_time() - start
    with run_on_cpu(), cases[0].network.register_forward_hook(lambda *_: their_passes.append(1)):
        theirs = torch.cat([port.run(case).detach() for case in cases])
    their_seconds = time.process_time() - start - our_seconds
    predictions = cases[0].network(theirs.mT).argmax(1)
    their_success = predictions == targets if port.is_targeted else predictions != labels
    indices = (their_success & output.success).nonzero()[:, 0]
    row: Row = {"attack": port.attack, "fooled": f"{their_success.sum()} / {output.success.sum()}"}
    distances = [
        [compute_distances(clouds[i].double().numpy(), points[i].double().numpy(), None) for i in indices]
        for points in (theirs, output.points)
    ]
    for key in "l2", "chamfer", "hausdorff", "curvature":
        values = [[getattr(distance, key) for distance in side] for side in distances]
        is_defined = values[0] and None not in values[0]
        row[key] = " / ".join(f"{fmean(side):.3g}" for side in values) if is_defined else None
    return row | {
        "forward passes": f"{sum(their_passes) / len(cases):.0f} / {sum(our_passes) / len(cases):.0f}",
        "CPU seconds": f"{their_seconds / len(cases):.2f} / {our_seconds / len(cases):.2f}",
        "speedup": their_seconds / our_seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("attacks", nargs="*", choices=PORTS)
    parser.add_argument("--peers", type=Path, required=True)
    parser.add_argument("--data", type=Path, required=True, help="NPZ with `points`, `labels` and `classes`.")
    parser.add_argument("--shapes", type=int, default=3)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = pointproof.load_model(_MODEL, device="cpu")
    networks = [
        LogitsNetwork(
            build_aof_network(arguments.peers, pointproof.load_model(name, fused=False, device="cpu"))
        )
        for name in (_MODEL, _SURROGATE)
    ]
    clouds, labels = load_clouds(arguments.data, model, arguments.shapes)
    # Short runs cannot reach a random class, so the target is the runner-up.
    targets = model(clouds).topk(2).indices[:, 1]
    cases = [
        Peers(arguments.peers, *networks, *inputs)
        for inputs in zip(clouds.split(1), labels.split(1), targets.split(1), strict=True)
    ]
    ports = [PORTS[name] for name in arguments.attacks or PORTS]
    print_table("The same input", (compare_functions(p, cases[0]) for p in ports if p.list_functions))
    print_table("Authors' code / Pointproof", (compare_runs(port, model, cases) for port in ports))


if __name__ == "__main__":
    main()
