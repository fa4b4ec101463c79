"""The strength of `auto`: against AutoAttack's APGD, and through each defense."""

import time
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

import pointproof
from benchmarks import peers
from benchmarks.speed.harness import Setup, format_ratio, measure_seconds
from benchmarks.tables import Row
from pointproof.networks.model import Model
from pointproof.runtime import configure_process
from pointproof.specs.defenses import DEFENSES

_MODELS = {name: f"{name}-modelnet40" for name in ("pointnet", "pointnet2", "dgcnn", "pointconv")}
_MODELS["pointnet-adv"] = "pointnet-modelnet40-adv"
# APGD-T takes 900 steps for each robust shape, so the slow networks get budgets that leave few.
_EPSILONS = {
    "pointnet": (0.01, 0.02),
    "pointnet2": (0.01, 0.02),
    "dgcnn": (0.055, 0.07),
    "pointconv": (0.03, 0.045),
    "pointnet-adv": (0.03, 0.05),
}
# AutoAttack clamps its inputs to [0, 1], so the clouds are scaled to lie well inside that.
_PEER_SCALE = 0.25


def measure_work[T](setup: Setup, work: Callable[[], T]) -> tuple[float, T]:
    """On one CPU thread this is processor time, so that these long runs need no idle machine."""
    start = time.process_time()
    seconds, result = measure_seconds(work)
    return time.process_time() - start if (setup.device, setup.threads) == ("cpu", 1) else seconds, result


def run_autoattack_apgd(setup: Setup, model: Model, clouds: Tensor, labels: Tensor, epsilon: float) -> Tensor:
    """APGD-CE, then APGD-T with 9 targets on the clouds that are still robust, as in its standard suite."""
    module = peers.import_apgd(setup.peers)

    def classify(inputs: Tensor) -> Tensor:
        return model((inputs - 0.5) / _PEER_SCALE)

    inputs = clouds * _PEER_SCALE + 0.5
    options = {"n_iter": 100, "eps": epsilon * _PEER_SCALE, "device": setup.device}
    for attack in module.APGDAttack(classify, **options), module.APGDAttack_targeted(classify, **options):
        is_robust = classify(inputs).argmax(1) == labels
        inputs[is_robust] = attack.perturb(inputs[is_robust], labels[is_robust]).detach()
    return (inputs - 0.5) / _PEER_SCALE


def compare_auto(setup: Setup) -> Iterator[Row]:
    """Shapes left robust in L∞, and seconds. AutoAttack gets the same fused model."""
    configure_process(setup.threads)
    clouds, names = setup.load_labeled_clouds(setup.shapes)
    for network in setup.select_networks(*_MODELS):
        model = pointproof.load_model(_MODELS[network], device=setup.device)
        labels = torch.tensor([*map(model.card.classes.index, names)], device=setup.device)
        pointproof.attack(model, clouds, labels, "pgd", steps=3)
        for epsilon in _EPSILONS[network]:
            yield {"network": network, "ε": epsilon} | _compare_at_budget(
                setup, model, clouds, labels, epsilon
            )


def _compare_at_budget(setup: Setup, model: Model, clouds: Tensor, labels: Tensor, epsilon: float) -> Row:
    @torch.no_grad()
    def count_robust(adversarial: Tensor) -> int:
        return int(((model(clouds).argmax(1) == labels) & (model(adversarial).argmax(1) == labels)).sum())

    seconds, result = measure_work(
        setup, lambda: pointproof.attack(model, clouds, labels, "auto", epsilon=epsilon)
    )
    peer_seconds, peer_clouds = None, None
    if setup.peers:
        peer_seconds, peer_clouds = measure_work(
            setup, lambda: run_autoattack_apgd(setup, model, clouds, labels, epsilon)
        )
    return {
        f"correct of {len(clouds)}": count_robust(clouds),
        "APGD-CE + APGD-T": None if peer_clouds is None else count_robust(peer_clouds),
        "auto": sum(entry.success is False for entry in result.results),
        "their seconds": peer_seconds,
        "auto's seconds": seconds,
        "ratio": format_ratio(peer_seconds, seconds),
    }


def compare_through_defenses(setup: Setup) -> Iterator[Row]:
    """PointNet's shapes left robust with each defense by adaptive attacks, at AOF's budget."""
    configure_process(setup.threads)
    clouds, names = setup.load_labeled_clouds(setup.shapes)
    model = pointproof.load_model(_MODELS["pointnet"], device=setup.device)
    attacks = {"AOF, 60 steps": "aof:steps=60,restarts=1", "auto": "auto:bound=point-l2,epsilon=0.18"}
    for defense in setup.defenses or DEFENSES:
        row: Row = {"defense": defense}
        for title, attack in attacks.items():
            seconds, result = measure_work(
                setup,
                lambda a=attack, d=defense: pointproof.attack(
                    model, clouds, names, a, defenses=[d], adaptive=True
                ),
            )
            evaluations = [(entry.label, entry.evaluations[0]) for entry in result.results]
            correct = [(label, e) for label, e in evaluations if e.defended.label == label]
            row[f"correct of {len(clouds)}"] = len(correct)
            row[title] = sum(evaluation.adversarial.label == label for label, evaluation in correct)
            row[f"{title}: seconds"] = seconds
        yield row
