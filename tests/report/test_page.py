import html
import re
import subprocess
import sys

import pytest

from pointproof.analysis.summary import Summary
from pointproof.planning.plans import Run
from pointproof.report.examples import select_examples
from pointproof.report.formatting import format_percent
from pointproof.report.page import render_report
from pointproof.specs.attacks.any_budget import Auto, Noise
from pointproof.specs.attacks.gradient import PGD
from pointproof.specs.attacks.margin import AOF
from pointproof.specs.audits import Baseline, Verdict
from pointproof.specs.defenses import SOR, format_defended_model
from pointproof.specs.records import EvaluatedSample
from pointproof.specs.results import Unreadable
from tests.analysis.factories import MARKUP, attach_clouds, make_plan, make_result, make_samples


def render_sections(result, examples=()):
    """Return each section's text, by its id."""
    sections = re.findall(r'<section id="(.*?)".*?>(.*?)</section>', render_report(result, examples), re.S)
    return {name: " ".join(html.unescape(re.sub("<.*?>", " ", body)).split()) for name, body in sections}


def test_single_cell_report_leads_with_robust_accuracy():
    page = render_sections(make_result(make_plan([PGD()]), correct=18))
    assert (
        " ".join(page)
        == "verdict robust-accuracy attacks spectrum clean distances classes glossary provenance"
    )
    assert page["verdict"].startswith("70.0% robust accuracy For net. The 95% interval is 48.1–85.5%.")
    assert "changes by more than 1% of the shape's radius" in page["verdict"]
    assert "upper bound, not a certificate" in page["verdict"]
    assert "pgd linf 0.01 22.2% 4 of 18 (9.0–45.2%)" in page["attacks"]
    assert "90.0% 18 of 20" in page["clean"]
    assert "pgd linf 0.01 20 1.5 ± 0 0.0105 ± " in page["distances"].replace("\xa0", " ")


@pytest.mark.parametrize(
    ("minimum", "start", "reason"),
    [
        (0.3, "✓ Pass", "above the minimum of 30.0%"),
        (0.9, "✕ Fail", "does not exceed the minimum of 90.0%"),
        (0.7, "? Inconclusive", "Audit about 81 shapes instead of 20"),
    ],
)
def test_verdict_is_first_and_states_scope(minimum, start, reason):
    verdict = render_sections(make_result(make_plan([Auto()], min_robust_accuracy=minimum, split="val")))[
        "verdict"
    ]
    assert verdict.startswith(start)
    assert reason in verdict
    assert "Budget: linf 0.01. Split: val. Shapes: 20." in verdict


def test_attacks_outside_gate_are_marked():
    plan = make_plan([Auto(), PGD(epsilon=0.005), AOF()], min_robust_accuracy=0.3)
    page = render_sections(make_result(plan, lambda run, *_: 19 if run.attack == AOF() else 2))
    assert page["verdict"].startswith("✓ Pass")
    assert (
        "Stronger, but outside the gate: at point-l2 0.18 (aof), net has a robust accuracy of 5.0%."
        in page["verdict"]
    )
    assert page["robust-accuracy"].count("outside the gate") == 1
    assert "point-l2 0.18 outside the gate" in page["robust-accuracy"]


def test_stored_verdict_without_scope_fields_renders_with_caveat():
    result = make_result(make_plan([PGD()]))
    result.verdict = Verdict(outcome="pass", reasons=["stored reason"], min_robust_accuracy=0.3)
    verdict = render_sections(result)["verdict"]
    assert "Budget: linf 0.01. Shapes: 20." in verdict
    assert "auto did not run at this budget" in verdict


def test_baseline_comparison_is_rendered():
    before = make_result(make_plan([PGD()]))
    plan = make_plan([PGD()], baseline=Baseline.model_validate(before.model_dump()))
    assert "80.0% 50.0% 6 0 0.0156 weaker" in render_sections(make_result(plan, lambda *cell: 10))["verdict"]


def test_empty_audit_renders_as_incomplete():
    page = render_sections(Summary(make_plan([PGD()], defenses=((SOR(),),)), []).build_result(complete=False))
    assert list(page) == ["verdict", "glossary", "provenance"]
    assert page["verdict"].startswith("! Incomplete")


def test_partial_audit_renders_after_every_sample():
    attacks = [PGD(adaptive=True), PGD(epsilon=0.02)]
    plan = make_plan(attacks, ("a", "b", "b-aug"), sources=2, defenses=((SOR(),),), shapes=1)
    samples = list(make_samples(plan, lambda *cell: 1))
    for count in range(len(samples)):
        assert (
            "Incomplete"
            in render_sections(Summary(plan, samples[: count + 1]).build_result(complete=False))["verdict"]
        )


def test_zero_correct_shapes_render_no_rate():
    page = render_sections(make_result(make_plan([PGD(), PGD(epsilon=0.02)], ("net", "other")), correct=0))
    assert page["attacks"].count("no rate 0 of 0") == 4
    assert "pgd linf 0.01 –" in page["transfer"]
    assert "sweeps" not in page


def test_later_round_renders_count_and_control_is_last():
    plan = make_plan([Noise(), PGD(), Run(source="net", attack=PGD(epsilon=0.02), round=1)])
    page = render_sections(make_result(plan))
    assert "pgd linf 0.02 +4 more fooled of 20 attacked noise control point-l2 0.18 20.0%" in page["attacks"]
    assert "sweeps" not in page


def test_naive_and_adaptive_columns_are_adjacent():
    plan = make_plan([AOF(), PGD(adaptive=True)], defenses=((SOR(),),))
    page = render_sections(
        make_result(plan, lambda run, model, defense: 8 if run.through else 2 if defense else 10)
    )
    rates = re.sub(r" \d+ of 20 \(.*?\)", "", page["defenses"])
    assert "sor naive adaptive aof point-l2 0.18 50.0% 10.0% not run pgd linf 0.01 50.0% 10.0% 40.0%" in rates
    assert page["verdict"].startswith(f"90.0% robust accuracy For {format_defended_model('net', 'sor')}.")
    assert "no adaptive attack" in page["verdict"]


def test_transfer_section_has_matrix_mean_and_augmentation_drop():
    fooled = {"a": 20, "b": 10, "b-aug": 4}
    plan = make_plan([AOF()], tuple(fooled), sources=2)
    transfer = render_sections(make_result(plan, lambda run, model, defense: fooled[model]))["transfer"]
    assert "aof point-l2 0.18 47.5%" in transfer
    assert "a 100.0% 20 of 20 (83.9–100.0%) attacked 50.0% 10 of 20" in transfer
    assert "b 50.0% 10 of 20 (29.9–70.1%) 20.0% 4 of 20 (8.1–41.6%) 60.0%" in transfer


def test_targeted_success_is_rendered():
    assert "20.0% 4 of 20" in render_sections(make_result(make_plan([PGD()], target="vase")))["targeted"]


def test_weakest_classes_are_sorted_and_exclude_fully_robust():
    classes = render_sections(
        make_result(make_plan([PGD()]), lambda *cell: 3, labels=("bed", "sofa", "sofa", "lamp"))
    )["classes"]
    assert re.findall(r"(\w+) [\d.]+% (\d+ of \d+)", classes) == [("sofa", "8 of 10"), ("bed", "4 of 5")]


def test_external_clouds_have_no_source_model():
    page = render_sections(make_result(make_plan([Run(source="net", external=True)])))
    assert "their budget is unknown" in page["verdict"]
    assert "Generated against" not in "".join(page.values())


def test_user_text_is_escaped():
    unreadable = [Unreadable(name=MARKUP, cause=f"`{MARKUP}` is empty")]
    attacks = [PGD(), PGD(epsilon=0.02)]
    plan = make_plan(attacks, (MARKUP, "b"), dataset=MARKUP, unreadable=unreadable, min_robust_accuracy=0.9)
    result = make_result(plan, labels=(MARKUP,))
    [sample] = select_examples(make_samples(plan, lambda *cell: 4, labels=(MARKUP,)))
    examples = [attach_clouds(sample), EvaluatedSample(sample)]
    page, sections = render_report(result, examples), render_sections(result, examples)
    assert "<script" not in page
    assert page.count("<img") == page.count('<img src="data:image/png;base64,iVBOR') == 1
    for name in ("verdict", "attacks", "sweeps", "classes", "examples", "warnings", "provenance"):
        assert MARKUP in sections[name]


def test_format_percent_does_not_round_to_zero_or_hundred():
    assert [*map(format_percent, (0, 1 / 2468, 2467 / 2468, 1))] == ["0.0%", "<0.1%", ">99.9%", "100.0%"]


def test_report_does_not_import_torch():
    check = "import sys, pointproof.report.page; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)
