"""Compares the zoo's weaknesses under corruptions with the published ones, and times the generators.

python -m benchmarks.corruptions modelnet40_test.npz --limit 100
"""

import argparse
import time
from collections.abc import Iterator
from itertools import combinations, islice
from pathlib import Path

import numpy as np
import torch

import pointproof
from benchmarks.tables import Row, print_table
from pointproof.corruptions.clean_cloud import CleanCloud
from pointproof.networks.model import Model
from pointproof.runtime import configure_process
from pointproof.shapes.datasets import read_dataset_path
from pointproof.specs.corruption_kinds import BASELINE_ACCURACIES, BENCHMARKS
from pointproof.specs.corruption_results import CorruptionResult
from pointproof.specs.jobs import AuditOptions
from pointproof.specs.records import EvaluationInput

NETWORKS = "pointnet", "pointnet2", "dgcnn"
# Ren et al., ICML 2022, in the order of BASELINE_ACCURACIES.
PUBLISHED_CE = {
    "pointnet": (1.266, 0.642, 0.500, 1.072, 2.980, 1.593, 1.902),
    "pointnet2": (0.872, 1.177, 0.641, 1.802, 0.614, 0.993, 1.405),
    "dgcnn": (1.0,) * 7,
}
# Sun et al., 2022.
PUBLISHED_MEAN_ERRORS = {"pointnet": 0.283, "pointnet2": 0.236, "dgcnn": 0.259}
_TIMED_SHAPE_COUNT = 16


def iterate_ce_rows(entries: dict[str, CorruptionResult]) -> Iterator[Row]:
    for network, entry in entries.items():
        assert entry.mce_interval is not None
        measured = {kind.name: kind.ce for kind in entry.kinds}
        mce = "{:.2f} ({:.2f}–{:.2f})".format(entry.mce, *entry.mce_interval)
        yield {"Model": network, "Clean": entry.clean_accuracy.rate, "mCE": mce, **measured}
        published = dict(zip(BASELINE_ACCURACIES, PUBLISHED_CE[network], strict=True))
        yield {"Model": "published", "Clean": None, "mCE": float(np.mean(PUBLISHED_CE[network])), **published}


def print_agreement(entries: dict[str, CorruptionResult]) -> None:
    measured = np.array([[kind.ce for kind in entries[network].kinds] for network in NETWORKS])
    published = np.array([PUBLISHED_CE[network] for network in NETWORKS])
    agreements = {
        f"{name}: {NETWORKS[first]} and {NETWORKS[second]}": (
            (measured[first, column] - measured[second, column])
            * (published[first, column] - published[second, column])
            > 0
        )
        for first, second in combinations(range(len(NETWORKS)), 2)
        for column, name in enumerate(BASELINE_ACCURACIES)
    }
    print(f"\n{sum(agreements.values())} of {len(agreements)} pairs of models are in the published order.")
    print("Not:", "; ".join(pair for pair, agrees in agreements.items() if not agrees))


def iterate_timing_rows(path: Path, benchmark: str, models: dict[str, Model]) -> Iterator[Row]:
    """CPU time for each cloud. Scoring is the forward pass alone, so the ratio is an upper bound."""
    shapes = [entry.shape for entry in islice(read_dataset_path(path), _TIMED_SHAPE_COUNT) if entry.shape]
    corruptions = AuditOptions.model_validate({"corruptions": benchmark}).corruptions
    start = time.process_time()
    for shape in shapes:
        clean, tables = CleanCloud(EvaluationInput(shape), models[NETWORKS[0]].card, 0, None), []
        for corruption in corruptions:
            tables.append(clean.corrupt(corruption))
            clean.build_shape(tables[-1])
    generation_ms = 1e3 * (time.process_time() - start) / (len(shapes) * len(corruptions))
    for network, model in models.items():
        clouds = [torch.from_numpy(table).to(model.axes).expand(2, -1, -1) for table in tables[2::5]]
        start = time.process_time()
        with torch.no_grad():
            for batch in clouds:
                model(batch).cpu()
        scoring_ms = 1e3 * (time.process_time() - start) / (2 * len(clouds))
        ratio = f"{generation_ms / scoring_ms:.1%}"
        yield {"Model": network, "Generation, ms": generation_ms, "Scoring, ms": scoring_ms, "Ratio": ratio}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--benchmark", choices=list(BENCHMARKS), default="modelnet-c")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--protocol", choices=["paper", "strict"], default="paper")
    arguments = parser.parse_args()
    configure_process()
    models = {network: pointproof.load_model(f"{network}-modelnet40") for network in NETWORKS}
    source, *others = models.values()
    options = {"limit": arguments.limit, "protocol": arguments.protocol, "low_frequencies": ()}
    report = pointproof.audit(
        source, arguments.dataset, transfer_to=others, corruptions=arguments.benchmark, **options
    )
    entries = dict(zip(NETWORKS, report.result.corruptions, strict=True))
    title = f"{arguments.benchmark} on {report.result.shapes} shapes, protocol {arguments.protocol}"
    if arguments.benchmark == "modelnet-c":
        print_table(f"CE, {title}", iterate_ce_rows(entries))
        print_agreement(entries)
    else:
        rows = (
            {"Model": network, "Mean": entry.mean_error, "Published": PUBLISHED_MEAN_ERRORS[network]}
            | {kind.name: kind.error for kind in entry.kinds}
            for network, entry in entries.items()
        )
        print_table(f"Error, {title}", rows)
    print_table("Time", iterate_timing_rows(arguments.dataset, arguments.benchmark, models))


if __name__ == "__main__":
    main()
