"""Comparisons among an audit's cells: transfer, the effect of augmentation, and gradient masking."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import permutations
from statistics import fmean

from pointproof.specs.audits import AugmentationDrop, Cell, TransferMatrix
from pointproof.specs.defenses import format_defended_model


def compute_transfer_matrices(cells: Sequence[Cell]) -> list[TransferMatrix]:
    matrices: defaultdict[str, dict[str, dict[str, float | None]]] = defaultdict(dict)
    for cell in cells:
        is_in_ensemble = cell.model != cell.source and cell.model in cell.parameters.get("ensemble", ())
        if cell.defense is None and cell.also_broken is None and not is_in_ensemble:
            matrices[cell.variant].setdefault(cell.source, {})[cell.model] = cell.asr
    results = []
    for attack, matrix in matrices.items():
        off_diagonal = [
            asr for source, row in matrix.items() for model, asr in row.items() if model != source
        ]
        if off_diagonal:
            rates = [asr for asr in off_diagonal if asr is not None]
            results.append(TransferMatrix(attack=attack, matrix=matrix, mean=fmean(rates) if rates else None))
    return results


def compute_augmentation_drops(cells: Sequence[Cell]) -> list[AugmentationDrop]:
    drops = []
    for entry in compute_transfer_matrices(cells):
        for source, row in entry.matrix.items():
            for model, plain in row.items():
                augmented_model = f"{model}-aug"
                augmented = row.get(augmented_model)
                if source not in (model, augmented_model) and plain is not None and augmented is not None:
                    drop = 1 - augmented / plain if plain else None
                    rates = {"plain": plain, "augmented": augmented, "drop": drop}
                    drops.append(AugmentationDrop(attack=entry.attack, source=source, model=model, **rates))
    return drops


def detect_gradient_masking(cells: Sequence[Cell]) -> list[str]:
    """Warn of each white-box attack whose ASR interval lies below that of an attack that should be weaker."""
    groups: defaultdict[object, list[Cell]] = defaultdict(list)
    for cell in cells:
        groups[cell.model, cell.defense].append(cell)
    warnings = []
    for group in groups.values():
        for direct, other in permutations(group, 2):
            if direct.source != direct.model or direct.attack == "noise":
                continue
            if direct.asr_interval and other.asr_interval and other.asr_interval[0] > direct.asr_interval[1]:
                name = format_defended_model(direct.model, direct.defense)
                if evidence := _describe_masking_evidence(direct, other):
                    warnings.append(f"gradients of {name} may be masked: {evidence} beats {direct.variant}")
    return list(dict.fromkeys(warnings))


def _describe_masking_evidence(direct: Cell, other: Cell) -> str | None:
    """Return why `other` should be weaker than `direct`, or None if it need not be."""
    if not (direct.budget and other.budget and direct.budget.allows(other.budget)):
        return None
    is_white_box = direct.adaptive or not direct.defense
    if other.attack == "noise":  # `transfer` has a second bound, `l2`, which does not apply to noise
        return "random noise" if is_white_box and direct.attack != "transfer" else None
    if other.source != direct.source:
        return f"transfer from {other.source}" if is_white_box and other.variant == direct.variant else None
    differing = {name for name, value in direct.parameters.items() if other.parameters.get(name) != value}
    if other.attack == direct.attack and differing == {"epsilon"}:
        return f"the smaller budget of {other.budget}"
    return None
