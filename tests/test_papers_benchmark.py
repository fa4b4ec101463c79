"""The audits of `benchmarks.papers` fill every block of docs/results.md."""

import re
import shutil

import pytest

import pointproof
from benchmarks.papers import audits
from benchmarks.papers.page import FIGURE_PATH, PAGE_PATH, write_page
from benchmarks.papers.tables import TABLES
from pointproof.analysis.summary import Summary
from pointproof.planning.planner import plan_audit, resolve_zoo_model
from pointproof.specs.history import History
from pointproof.specs.jobs import AuditRequest
from pointproof.specs.results import Provenance
from tests.analysis.factories import make_samples
from tests.planning.factories import select_test_entries

PROVENANCE = Provenance(version="0", torch="0", device="cpu", threads=1, batch_size=1)
HISTORY = History(steps=[0, 1, 2], loss=[0, 1, 2], accuracy=[1, 0.5, 0])


def make_result(name):
    """Of 4 shapes, all are fooled on the attacked model, and one on every other."""
    request = AuditRequest.model_validate(audits.SPECS[name])
    plan = plan_audit(request, request.models, select_test_entries(limit=4), resolve_zoo_model)
    samples = list(make_samples(plan, lambda run, model, defense: 4 if model == run.source else 1))
    for sample in samples:
        sample.provenance = PROVENANCE
        sample.history = HISTORY if "history=True" in str(sample.attack) else None
    return Summary(plan, samples).build_result(complete=True)


@pytest.fixture
def page_path(tmp_path):
    return shutil.copy(PAGE_PATH, tmp_path / "results.md")


def test_audits_fill_every_block(page_path):
    assert set(re.findall(r"<!-- papers: (\S+) -->", page_path.read_text("utf-8"))) == {*TABLES, "history"}
    assert write_page(page_path, {name: make_result(name) for name in audits.SPECS}) == []
    page = page_path.read_text("utf-8")
    distances = "1.50 ± 0.00 | 0.003 ± 0.001"
    rates = "25 (5–70) *14* | 25 (5–70) *70* | 25 (5–70) *58* | 100 (51–100) *97* | **25**"
    assert f"| DGCNN | AOF | {distances} | {rates} |" in page
    assert "| AOF | DGCNN | 100 (51–100) | 25 (5–70) | 75 *64* |" in page
    assert page.count("Measured on 4 shapes, with a CPU.") == len(TABLES) + 1
    assert "DGCNN: accuracy" in (page_path.parent / FIGURE_PATH).read_text("utf-8")


def test_blocks_without_results_are_left_unchanged(page_path):
    assert len(write_page(page_path, {})) == len(TABLES) + 1
    assert page_path.read_bytes() == PAGE_PATH.read_bytes()
    assert set(TABLES) - set(write_page(page_path, {"pointnet": make_result("pointnet")})) == {"transfer"}


def test_audit_is_stored_and_scores_a_random_defense_in_batches(furniture, tmp_path, monkeypatch, pointnet):
    fields = {"attacks": ["pgd"], "defenses": ["srs"], "transfer_to": [], "models": [pointnet.card.name]}
    monkeypatch.setitem(audits.SPECS, "pointnet", audits.SPECS["pointnet"] | fields)
    audit, input_shapes = pointproof.audit, []
    monkeypatch.setattr(pointproof, "audit", lambda _, *args, **options: audit(pointnet, *args, **options))
    with pointnet.network.register_forward_pre_hook(lambda _, inputs: input_shapes.append(inputs[0].shape)):
        audits.run_audit("pointnet", audits.RunOptions({"modelnet": furniture}, tmp_path, 3, max_steps=1))
    cells = audits.read_results(tmp_path)["pointnet"].cells
    assert [(cell.variant, cell.defense) for cell in cells] == [
        ("pgd(steps=1)", None),
        ("pgd(steps=1)", "srs"),
    ]
    assert {shape[0] for shape in input_shapes if shape[1] == 524} == {3}
