"""The tables of docs/results.md. Each builder yields rows, as values by column heading."""

from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.papers import published
from benchmarks.papers.cells import (
    MISSING,
    CellIndex,
    format_asr,
    format_distance,
    format_mean,
    format_percent,
)
from benchmarks.papers.published import DEFENSES, NETWORKS
from pointproof.specs.audits import Cell

Rows = Iterator[dict[str, str]]

POINTNET, POINTNET2, POINTCONV, DGCNN = NETWORKS
ATTACKS = {
    "3d-adv": "3D-Adv",
    "knn": "kNN",
    "advpc": "AdvPC",
    "aof": "AOF",
    "advpc-aof": "AdvPC-AOF",
    "ops:epsilon=0.075": "OPS, ε = 0.075",
    "transfer:l2=2.27": "`transfer`",
    "transfer:l2=2.27,cluster_size=4": "`transfer`, clusters of 4",
    "noise:bound=cloud-l2,epsilon=2.27": "Noise",
}
FACE_MODELS = {"pointnet-faces": "PointNet", "dgcnn-faces": "DGCNN"}
FACE_ATTACKS = {
    "pgd:history=true": "PGD",
    "pgd-l2:history=true": "PGD-L2",
    "eps-mesh:history=true,projection=central": "ε-Mesh, central",
    "eps-mesh:history=true": "ε-Mesh, perpendicular",
}
_UNPUBLISHED = (None,) * len(DEFENSES)


def _find_transfer_cells(
    index: CellIndex, source: str, attack: str, defense: str | None = None
) -> list[Cell | None]:
    return [index.find_cell(source, attack, model, defense) for model in NETWORKS if model != source]


def build_transfer_rows(index: CellIndex) -> Rows:
    for source, source_name in NETWORKS.items():
        for attack, attack_name in ATTACKS.items():
            if (white_box := index.find_cell(source, attack, source)) is None:
                continue
            row = {"From": source_name, "Attack": attack_name}
            row |= {"L2": format_distance(white_box, "l2"), "Chamfer": format_distance(white_box, "chamfer")}
            figures = published.TRANSFER.get((source_name, attack), _UNPUBLISHED)
            for (model, name), figure in zip(NETWORKS.items(), figures, strict=False):
                row[name] = format_asr(index.find_cell(source, attack, model), figure)
            yield row | {"Other three": f"**{format_mean(_find_transfer_cells(index, source, attack))}**"}


def build_defense_rows(models: list[str], figures: dict[str, tuple[float, ...]], index: CellIndex) -> Rows:
    def find_cells(attack: str, defense: str | None) -> list[Cell | None]:
        return [index.find_cell(POINTNET, attack, model, defense) for model in models]

    if not (attacks := [attack for attack in ATTACKS if all(find_cells(attack, "sor"))]):
        return
    yield {"": "Clean accuracy"} | {
        name: format_mean(find_cells("aof", defense), "defended_accuracy" if defense else "clean_accuracy")
        for defense, name in DEFENSES.items()
    }
    for attack in attacks:
        yield {"": ATTACKS[attack]} | {
            name: format_mean(find_cells(attack, defense), "asr", figure)
            for (defense, name), figure in zip(
                DEFENSES.items(), figures.get(attack, _UNPUBLISHED), strict=True
            )
        }


def build_variant_rows(variants: dict[str, str], required: str, index: CellIndex) -> Rows:
    """A row for each of `variants` from PointNet, if the variant `required` has a result."""
    for attack, name in variants.items() if index.find_cell(POINTNET, required, POINTNET) else ():
        cell = index.find_cell(POINTNET, attack, POINTNET)
        yield {
            "": name,
            "L2": format_distance(cell, "l2"),
            "PointNet": format_asr(cell),
            "Other three": format_mean(_find_transfer_cells(index, POINTNET, attack)),
        }


def build_augmentation_rows(index: CellIndex) -> Rows:
    for attack, attack_name in ATTACKS.items():
        for model in POINTNET, DGCNN:
            plain, augmented = (index.find_cell(DGCNN, attack, name) for name in (model, f"{model}-aug"))
            if plain and augmented:
                drop = 1 - (augmented.asr or 0) / plain.asr if plain.asr else None
                figure = published.AUGMENTATION_DROP.get((attack, NETWORKS[model]))
                yield {
                    "Attack": attack_name,
                    "On": NETWORKS[model],
                    "Without augmentation": format_asr(plain),
                    "With": format_asr(augmented),
                    "Drop": format_percent(drop, None, figure),
                }


def build_low_frequency_rows(index: CellIndex) -> Rows:
    for m, figures in published.LOW_FREQUENCY_ACCURACY.items():
        row = {"Lowest": str(m or "All")}
        for (model, name), figure in zip(NETWORKS.items(), figures, strict=True):
            if (entry := index.find_clean_accuracy("low-frequencies", model)) is None:
                return
            rate = entry.low_frequency[m] if m else entry.accuracy
            row[name] = format_percent(rate.rate, rate.interval, figure)
        yield row


def build_targeted_rows(index: CellIndex) -> Rows:
    row = {}
    for (model, name), figure in zip(NETWORKS.items(), published.TARGETED, strict=True):
        if (cell := index.find_cell(DGCNN, "aof", model, targeted=True)) and cell.targeted:
            row[name] = format_percent(cell.targeted.rate, cell.targeted.interval, figure)
    if row:
        yield row


def build_removal_rows(index: CellIndex) -> Rows:
    for attack, attack_name in {"drop": "`drop`", "noise:bound=points,epsilon=200": "At random"}.items():
        cells = {name: index.find_cell(POINTNET, attack, model) for model, name in NETWORKS.items()}
        if any(cells.values()):
            yield {"": attack_name} | {name: format_asr(cell) for name, cell in cells.items()}


def build_adaptive_rows(index: CellIndex) -> Rows:
    attack = "aof:gamma=0,steps=40,restarts=1,keep=last"
    for adaptive in False, True:
        cells = {
            DEFENSES[defense]: index.find_cell(POINTNET, attack, POINTNET, defense, adaptive=adaptive)
            for defense in ("srs", "sor", "dup-net")
        }
        if any(cells.values()):
            yield {"": "Adaptive" if adaptive else "Naive"} | {
                name: format_asr(c) for name, c in cells.items()
            }


def build_adversarial_training_rows(index: CellIndex) -> Rows:
    for model in POINTNET, f"{POINTNET}-adv":
        if cell := index.find_cell(model, "pgd:epsilon=0.02,steps=100", model):
            accuracies = {"Clean accuracy": cell.clean_accuracy, "Under attack": cell.accuracy}
            yield {"Model": f"`{model}`"} | {name: format_percent(rate) for name, rate in accuracies.items()}


def build_face_rows(index: CellIndex) -> Rows:
    for model_index, (model, model_name) in enumerate(FACE_MODELS.items()):
        for attack, attack_name in FACE_ATTACKS.items():
            if cell := index.find_cell(model, attack, model):
                figures = published.FACES[attack_name]
                yield {
                    "Model": model_name,
                    "Attack": attack_name,
                    "Clean accuracy": format_percent(cell.clean_accuracy),
                    "Under attack": f"{format_percent(cell.accuracy)} *{figures[model_index]}*",
                    "Success": format_asr(cell),
                    "L2": f"{format_distance(cell, 'l2')} *{figures[2]}*",
                    "Chamfer": format_distance(cell, "chamfer"),
                }


def build_face_epsilon_rows(index: CellIndex) -> Rows:
    model = "pointnet-faces"
    for projection in "central", "perpendicular":
        attack = f"eps-mesh:history=true,projection={projection}"
        row = {
            f"ε = {epsilon}": format_asr(index.find_cell(model, f"{attack},epsilon={epsilon}", model))
            for epsilon in (0.1, 0.25, 0.5, 1)
        }
        if row["ε = 0.1"] != MISSING:
            yield {"Projection": projection.capitalize()} | row


_EARLY_STOPPING_VARIANTS = {
    f"{attack}{parameters}": f"{ATTACKS[attack]}, {description}"
    for attack in ("aof", "advpc")
    for parameters, description in {
        "": "early stopping",
        ":overshoot=null": "`overshoot = null`",
        ":keep=last": '`keep = "last"`',
    }.items()
}
_SWEEP_VARIANTS = {"aof": "Default: m = 100, γ = 0.25, ε = 0.18"} | {
    f"aof:{parameter}={value}": f"{symbol} = {value}"
    for parameter, symbol, values in [
        ("m", "m", (20, 400)),
        ("gamma", "γ", (0, 0.5, 0.75)),
        ("epsilon", "ε", (0.01, 0.04, 0.08)),
    ]
    for value in values
}

TABLES: dict[str, Callable[[CellIndex], Rows]] = {
    "transfer": build_transfer_rows,
    "early-stopping": partial(build_variant_rows, _EARLY_STOPPING_VARIANTS, "aof:keep=last"),
    "defenses": partial(build_defense_rows, [POINTNET], published.DEFENDED),
    "defended-transfer": partial(
        build_defense_rows, [POINTNET2, POINTCONV, DGCNN], published.DEFENDED_TRANSFER
    ),
    "adaptive": build_adaptive_rows,
    "adversarial-training": build_adversarial_training_rows,
    "low-frequencies": build_low_frequency_rows,
    "augmentation": build_augmentation_rows,
    "targeted": build_targeted_rows,
    "sweeps": partial(build_variant_rows, _SWEEP_VARIANTS, "aof:m=20"),
    "removal": build_removal_rows,
    "faces": build_face_rows,
    "faces-epsilon": build_face_epsilon_rows,
}
