"""Rewrites the blocks of docs/results.md that lie between `<!-- papers: NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Mapping
from pathlib import Path

from benchmarks.papers.cells import CellIndex
from benchmarks.papers.tables import FACE_ATTACKS, FACE_MODELS, TABLES
from docs.tables import format_table
from pointproof.specs.audits import AuditResult

PAGE_PATH = Path(__file__).parents[2] / "docs/results.md"
FIGURE_PATH = "images/eps-mesh-steps.svg"

_BLOCK = re.compile(r"<!-- papers: ([\w-]+) -->\n.*?<!-- end -->", re.DOTALL)


def write_page(page_path: Path, results: Mapping[str, AuditResult]) -> list[str]:
    """Return the names of the blocks that have no result, and so were left unchanged."""
    unchanged_names = []

    def render_block(match: re.Match[str]) -> str:
        name, index = match[1], CellIndex(results)
        content = draw_history(index, page_path.parent) if name == "history" else render_table(name, index)
        if content is None:
            unchanged_names.append(name)
            return match[0]
        return f"<!-- papers: {name} -->\n{content}\n\n{index.describe_samples()}\n<!-- end -->"

    page_path.write_text(_BLOCK.sub(render_block, page_path.read_text("utf-8")), "utf-8")
    return unchanged_names


def render_table(name: str, index: CellIndex) -> str | None:
    rows = list(TABLES[name](index))
    return format_table(list(rows[0]), (list(row.values()) for row in rows)) if rows else None


def draw_history(index: CellIndex, page_directory: Path) -> str | None:
    """Write ε-Mesh's figure 7, and return the Markdown that shows it."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    histories = [
        (model_name, line_index, attack_name, cell.history)
        for model, model_name in FACE_MODELS.items()
        for line_index, (attack, attack_name) in enumerate(FACE_ATTACKS.items())
        if (cell := index.find_cell(model, attack, model)) and cell.history
    ]
    if not (model_names := list(dict.fromkeys(entry[0] for entry in histories))):
        return None
    figure = Figure(figsize=(8, 0.5 + 2.6 * len(model_names)), layout="constrained")
    rows = dict(zip(model_names, figure.subplots(len(model_names), 2, squeeze=False), strict=True))
    legend = {}
    for model_name, line_index, attack_name, history in histories:
        style = {"color": f"C{line_index}", "linestyle": (":", "-.", "--", "-")[line_index]}
        curves = {"mean cross-entropy": history.loss, "accuracy, %": [100 * a for a in history.accuracy]}
        for axes, (quantity, values) in zip(rows[model_name], curves.items(), strict=True):
            [legend[attack_name]] = axes.plot(history.steps, values, **style)
            axes.set_xscale("symlog", linthresh=1, linscale=0.3)
            axes.set(title=f"{model_name}: {quantity}", xlabel="Steps", xlim=(0, history.steps[-1]))
            axes.xaxis.set_major_formatter("{x:g}")
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=len(legend), frameon=False)
    (page_directory / FIGURE_PATH).parent.mkdir(exist_ok=True)
    with rc_context({"svg.hashsalt": "", "svg.fonttype": "none"}):
        figure.savefig(page_directory / FIGURE_PATH, metadata={"Date": None, "Creator": None, "Type": None})
    return f"![Loss and accuracy by step for PGD, PGD-L2 and both ε-Mesh projections]({FIGURE_PATH})"
