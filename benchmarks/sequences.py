"""Attacks synthetic neutral-to-peak face sequences: success, flicker and memory.

    python -m benchmarks.sequences strength ICT-FaceKit/FaceXModel
    python -m benchmarks.sequences memory ICT-FaceKit/FaceXModel

The default attack's parameters were chosen on the identities of seeds 0 and 100.
"""

import argparse
import math
import resource
import sys
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import torch

import pointproof
from benchmarks.tables import Row, print_table
from examples.faces import PEAK_EXPRESSIONS, FaceKit, iterate_sequences, read_kit
from pointproof.analysis.statistics import compute_wilson_interval
from pointproof.library.attack import Attacked
from pointproof.networks.model import Model
from pointproof.runtime import configure_process
from pointproof.shapes.shape import Shape

DEFAULT_ATTACK = "eps-mesh:steps=100,frames_per_step=1,step_size=0.5,anneal=true"


def measure_strength(kit: FaceKit, name: str, options: argparse.Namespace) -> Row:
    """Attack each sequence. For the first `options.pairs`, also attack two consecutive frames alone."""
    model, rng = pointproof.load_model(name), np.random.default_rng(options.seed)
    sequences = iterate_sequences(
        kit, math.ceil(options.count / len(PEAK_EXPRESSIONS)), options.frames, options.seed
    )
    results, changes, seconds = [], [], 0.0
    for index, (label, sequence) in enumerate(islice(sequences, options.count)):
        start = time.process_time()
        attacked = pointproof.attack(model, [sequence], label, options.attack)
        seconds += time.process_time() - start
        results.append(result := attacked.results[0])
        print(
            f"{name} {label}: {result.clean.label} -> {result.adversarial.label}", file=sys.stderr, flush=True
        )
        if index < options.pairs:
            frame_index = int(rng.integers(options.frames - 1))
            changes.append(compare_flicker(model, sequence, attacked, frame_index, options.attack))
    correct = [result for result in results if result.success is not None]
    fooled_count = sum(bool(result.success) for result in correct)
    is_frame_fooled = [
        after.label != result.label
        for result in correct
        for before, after in zip(result.clean.frames or (), result.adversarial.frames or (), strict=True)
        if before.label == result.label
    ]
    interval = compute_wilson_interval(fooled_count / len(correct), len(correct)) if correct else None
    sequence_flicker, frame_flicker = np.mean(changes, axis=0).tolist()
    return {
        "Model": name,
        "Correct when clean": f"{len(correct)} of {len(results)}",
        "Fooled": f"{fooled_count} of {len(correct)}",
        "95% interval": interval and "{:.0%} to {:.0%}".format(*interval),
        "Correct frames fooled": f"{sum(is_frame_fooled)} of {len(is_frame_fooled)}",
        "Farthest from the surface": max(result.distances.surface or 0.0 for result in results),
        "Flicker": sequence_flicker,
        "Flicker, frames alone": frame_flicker,
        "Core-seconds a sequence": seconds / len(results),
    }


def compare_flicker(
    model: Model, sequence: Shape, attacked: Attacked, frame_index: int, attack: str
) -> tuple[float, float]:
    """The flicker from one frame to the next, on the unit sphere: in `attacked`, and attacked alone."""
    pair = slice(frame_index, frame_index + 2)
    clean, label = attacked.clean[0, pair], attacked.results[0].label
    alone = [pointproof.attack(model, [frame], label, attack) for frame in sequence.frames[pair]]
    if not torch.equal(torch.cat([frame.clean for frame in alone]), clean):
        raise RuntimeError("The frames alone were sampled differently, so their points do not correspond.")
    radii = (clean - clean.mean(1, keepdim=True)).norm(dim=-1).amax(1)[:, None, None]
    together, separately = (
        float(((points - clean) / radii).diff(dim=0).norm(dim=-1).mean())
        for points in (attacked.points[0, pair], torch.cat([frame.points for frame in alone]))
    )
    return together, separately


def measure_memory(kit: FaceKit, name: str, attack: str, frame_counts: Sequence[int]) -> Iterator[Row]:
    """The process's peak never falls, so the frame counts are taken in increasing order."""
    model = pointproof.load_model(name, device="cpu")
    for frame_count in sorted(frame_counts):
        label, sequence = next(iterate_sequences(kit, 1, frame_count, 0))
        attacked = pointproof.attack(model, [sequence], label, attack)
        peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
            1 if sys.platform == "darwin" else 1024
        )
        yield {
            "Frames": frame_count,
            "Input, MB": sum(frame.vertices.nbytes for frame in sequence.frames) / 1e6,
            # The stored clouds have a normal for each point, which the returned tensors omit.
            "Output, MB": 2 * (attacked.points.nbytes + attacked.clean.nbytes) / 1e6,
            "Peak, MB": peak_bytes / 1e6,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=["strength", "memory"])
    parser.add_argument("kit", type=Path, help="ICT-FaceKit's FaceXModel directory")
    parser.add_argument("--models", nargs="+", default=["pointnet-faces", "dgcnn-faces"])
    parser.add_argument("--attack", default=DEFAULT_ATTACK)
    parser.add_argument("--count", type=int, default=30, help="how many sequences")
    parser.add_argument("--frames", type=int, default=30)
    parser.add_argument("--pairs", type=int, default=6, help="how many pairs of frames are attacked alone")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--frame-counts", type=int, nargs="+", default=[10, 30, 100], help="for `memory`")
    options = parser.parse_args()
    kit = read_kit(options.kit)
    if options.table == "memory":
        print_table(
            options.attack, measure_memory(kit, options.models[0], options.attack, options.frame_counts)
        )
    else:
        configure_process()
        print_table(options.attack, (measure_strength(kit, name, options) for name in options.models))


if __name__ == "__main__":
    main()
