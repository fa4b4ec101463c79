"""Tables, figures and JUnit XML."""

import re
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from pointproof.report.documents import DOCUMENTS
from pointproof.specs.attacks.any_budget import Auto
from pointproof.specs.attacks.gradient import PGD
from tests.analysis.factories import make_plan, make_result

SPECIAL_TEXT = r"[a]*b* $x^2$ 5% #1 a_b_ {c} ~\input{d} <i>e</i> | `f` &amp; -- http://g.test"


@pytest.fixture(scope="module")
def result():
    plan = make_plan([PGD(epsilon=0.01), PGD(epsilon=0.02)], models=(SPECIAL_TEXT,), dataset="two\nlines\x00")
    return make_result(plan, lambda run, *cell: round(run.attack.epsilon * 500))


def render_document(suffix, result):
    return DOCUMENTS[suffix].render(result).decode()


def test_markdown_has_intervals_and_keeps_names_as_text(result):
    tokens = MarkdownIt().enable("table").parse(render_document(".md", result))
    children = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for group in children for child in group} == {"text"}
    texts = ["".join(child.content for child in group) for group in children]
    assert texts[1:3] == ["Attack", f"{SPECIAL_TEXT} (attacked)"]
    assert texts[11:14] == ["pgd (linf 0.02)", "50.0% (29.9–70.1%)", "1.5"]


def test_tex_has_intervals_and_only_its_own_commands(result):
    tex = render_document(".tex", result)
    assert r"\scriptsize linf 0.02 & \scriptsize 29.9\textendash{}70.1\%" in tex
    assert tex.isascii()
    assert not re.search(r"\\input|(?<!\\)[$#_]|[~^<>|`]", tex)


def test_figures_keep_names_as_text(result):
    root = ElementTree.fromstring(render_document(".svg", result))
    texts = " ".join(element.text or "" for element in root.iter("{http://www.w3.org/2000/svg}text"))
    assert SPECIAL_TEXT in texts
    assert "pgd: ASR by epsilon" in texts
    assert len(re.findall(rb"/Type /Page\b", DOCUMENTS[".pdf"].render(result))) == 3  # ASR, sweep, spectrum


@pytest.mark.parametrize(
    ("minimum", "complete", "expected_tag", "expected_text"),
    [
        (0.3, True, None, "PASS: "),
        (0.9, True, "failure", "FAIL: "),
        (0.7, True, "error", "INCONCLUSIVE: "),
        (None, True, "skipped", "neither passes nor fails"),
        (0.3, False, "error", "incomplete"),
    ],
)
def test_junit_passes_only_with_the_verdict(minimum, complete, expected_tag, expected_text):
    plan = make_plan([Auto()], models=(SPECIAL_TEXT,), dataset="set\x01@3", min_robust_accuracy=minimum)
    result = make_result(plan).model_copy(update={"complete": complete})
    suite = ElementTree.fromstring(render_document(".xml", result)).find("testsuite")
    [case] = suite.iter("testcase")
    assert case.get("name") == f"{SPECIAL_TEXT} on set "
    assert [child.tag for child in case] == [*filter(None, [expected_tag]), "system-out"]
    assert expected_text in case.findtext("system-out")
    counts = [suite.get(name) for name in ("failures", "errors", "skipped")]
    assert counts == [str(int(expected_tag == tag)) for tag in ("failure", "error", "skipped")]
