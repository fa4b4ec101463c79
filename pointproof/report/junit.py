"""An audit's verdict as JUnit XML, which CI systems show beside their tests."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from pointproof.report import headline
from pointproof.report.formatting import flatten_text
from pointproof.specs.audits import AuditResult


def format_junit_xml(result: AuditResult) -> str:
    """Return one test case, which passes only if the verdict is `pass`, and is skipped without a gate."""
    tag, message, details = _describe_outcome(result)
    counts = {"tests": "1"} | {
        attribute: str(int(tag == counted_tag))
        for attribute, counted_tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped"))
    }
    provenance, root = result.provenance, Element("testsuites", counts)
    suite = SubElement(root, "testsuite", counts, name="pointproof")
    properties = SubElement(suite, "properties")
    values = {"seed": provenance.seed, "shapes": result.shapes, "shapes_sha256": result.shapes_sha256}
    values |= {f"weights_sha256.{name}": model.weights_sha256 for name, model in provenance.models.items()}
    for name, value in values.items():
        SubElement(properties, "property", name=flatten_text(name), value=str(value))
    # Without the data set's version, so that a CI system keeps one history for the test.
    subject = f"{', '.join(clean.model for clean in result.clean)} on {provenance.dataset.partition('@')[0]}"
    case = SubElement(suite, "testcase", classname="pointproof.gate", name=flatten_text(subject))
    text = "\n".join(map(flatten_text, [message, *details, *(f"Warning: {w}" for w in result.warnings)]))
    if tag:
        SubElement(case, tag, message=flatten_text(message)).text = text
    SubElement(case, "system-out").text = text
    indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + tostring(root, "unicode") + "\n"


def _describe_outcome(result: AuditResult) -> tuple[str | None, str, list[str]]:
    """Return the test case's element, if any, its message, and further lines."""
    if not result.complete:
        return "error", "The audit is incomplete, so there is no verdict.", []
    if (verdict := result.verdict) is None:
        return "skipped", "The audit has no minimum, maximum or baseline, so it neither passes nor fails.", []
    details = [headline.describe_scope(result), headline.describe_shapes_needed(result)]
    details += [*map(headline.describe_outside_gate, verdict.outside_gate), *verdict.notes]
    tag = {"pass": None, "fail": "failure", "inconclusive": "error"}[verdict.outcome]
    return tag, f"{verdict.outcome.upper()}: {'; '.join(verdict.reasons)}.", [*filter(None, details)]
