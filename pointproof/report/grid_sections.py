"""The report's heat maps as JSON, for the web page."""

from functools import partial

from pointproof.report import grids
from pointproof.specs.audits import AuditResult
from pointproof.specs.cell_shapes import GridCell, GridHeading, GridSection, GridTable


def build_grid_sections(result: AuditResult) -> list[GridSection]:
    """Return the sections that have a grid, in the report's order."""
    by_model, by_defense = (
        partial(grids.build_model_grids, result),
        partial(grids.build_defense_grids, result),
    )
    attacked, robust = ("bad", "fooled", "not fooled"), ("good", "robust", "not robust")
    targeted = "bad", "classified as the target", "not classified as the target"
    sections = [
        ("robust-accuracy", "Robust accuracy by budget", robust, grids.build_robust_accuracy_grids(result)),
        ("attacks", "Attack success", attacked, by_model(grids.build_asr_tile)),
        ("defenses", "Defenses", attacked, by_defense(grids.build_asr_tile)),
        ("defended", "Without the defenses' own errors", attacked, by_defense(grids.build_defended_asr_tile)),
        (
            "targeted",
            "Targeted success",
            targeted,
            by_defense(grids.build_targeted_tile) or by_model(grids.build_targeted_tile),
        ),
        ("transfer", "Transfer", attacked, grids.build_transfer_grids(result)),
        (
            "corruptions",
            "Corruptions",
            ("bad", "misclassified", "correct"),
            grids.build_corruption_grids(result),
        ),
        (
            "clean",
            "Accuracy before attack",
            ("good", "correct", "misclassified"),
            grids.build_clean_accuracy_grids(result),
        ),
    ]
    return [
        GridSection.model_validate(
            {"id": section_id, "title": title, "grids": [*map(_build_table, grid_list)]}
            | dict(zip(("palette", "counted", "uncounted"), style, strict=True))
        )
        for section_id, title, style, grid_list in sections
        if grid_list
    ]


def _build_table(grid: grids.Grid) -> GridTable:
    cells = {key: GridCell.model_validate(tile, from_attributes=True) for key, tile in grid.tiles.items()}
    return GridTable(
        title=grid.title,
        expanded=grid.expanded,
        rows=[GridHeading(**row._asdict()) for row in grid.rows],
        columns=[GridHeading(**column._asdict()) for column in grid.columns],
        cells=[[cells.get((row, column)) for column in grid.columns] for row in grid.rows],
    )
