"""`min-norm` against `3d-adv`, and `label-only` against Foolbox's HopSkipJump, on PointNet."""

import argparse
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median

import torch
from torch import Tensor

import pointproof
from benchmarks.attack_ports.__main__ import load_clouds
from benchmarks.tables import Row, print_table
from pointproof.networks.model import Model
from pointproof.ops import use_reduced_precision

_EPSILON, _MAX_QUERIES = 1.25, 1000


def compare_norms(model: Model, clouds: Tensor, labels: Tensor) -> Iterator[Row]:
    for attack in "min-norm", "3d-adv":
        start = time.process_time()
        output = pointproof.attack(model, clouds, labels, attack)
        seconds = (time.process_time() - start) / len(clouds)
        norms = [result.distances.l2 if result.success else math.inf for result in output.results]
        first_norms = ", ".join(f"{norm:.3f}" for norm in norms[:8])
        yield {"attack": attack, "median L2": median(norms), "first L2": first_norms, "CPU seconds": seconds}


def count_hop_skip_jump_queries(model: Model, cloud: Tensor, label: Tensor) -> float:
    """The queries up to the first one that is misclassified within the budget, or infinity."""
    import foolbox

    successes: list[bool] = []

    class QueryCounter(torch.nn.Module):
        def forward(self, points: Tensor) -> Tensor:
            if any(successes) or len(successes) >= _MAX_QUERIES:
                raise StopIteration
            logits, norms = model(points), (points - cloud).flatten(1).norm(dim=1)
            successes.extend(((logits.argmax(1) != label) & (norms <= _EPSILON)).tolist())
            return logits

    with suppress(StopIteration), use_reduced_precision(), torch.no_grad():
        counter = foolbox.PyTorchModel(QueryCounter().eval(), (-1, 1), device=cloud.device)
        foolbox.attacks.HopSkipJumpAttack().run(counter, cloud.clamp(-1, 1), label)
    return successes.index(True) + 1 if any(successes[:_MAX_QUERIES]) else math.inf


def compare_queries(model: Model, clouds: Tensor, labels: Tensor) -> Iterator[Row]:
    output = pointproof.attack(model, clouds, labels, "label-only", epsilon=_EPSILON, steps=_MAX_QUERIES)
    yield _describe_queries("label-only", [r.queries if r.success else math.inf for r in output.results])
    pairs = zip(clouds.split(1), labels.split(1), strict=True)
    yield _describe_queries("HopSkipJump", [count_hop_skip_jump_queries(model, *pair) for pair in pairs])


def _describe_queries(attack: str, counts: list[float]) -> Row:
    return {"attack": attack, "fooled": sum(map(math.isfinite, counts)), "first queries": str(counts[:8])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="NPZ with `points`, `labels` and `classes`.")
    parser.add_argument("--shapes", type=int, default=4)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    model = pointproof.load_model("pointnet-modelnet40")
    clouds, labels = (
        tensor.to(model.device) for tensor in load_clouds(arguments.data, model, arguments.shapes)
    )
    print_table("Smallest perturbation", compare_norms(model, clouds, labels))
    print_table(f"Labels only, L2 {_EPSILON}, {_MAX_QUERIES} queries", compare_queries(model, clouds, labels))


if __name__ == "__main__":
    main()
