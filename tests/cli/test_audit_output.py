from contextlib import nullcontext
from unittest.mock import Mock

import pytest
from typer.testing import CliRunner

from pointproof.cli import app, audit
from pointproof.errors import InputError
from pointproof.specs.attacks.any_budget import Auto
from pointproof.specs.attacks.margin import AOF
from tests.analysis.factories import make_plan, make_result


@pytest.mark.parametrize(
    ("minimum", "exit_code", "outcome", "advice"),
    [
        (0.3, 0, "PASS", ""),
        (0.9, 1, "FAIL", ""),
        (0.7, 3, "INCONCLUSIVE", " Audit about 81 shapes instead of 20 to settle it."),
    ],
)
def test_last_line_states_verdict_and_scope(monkeypatch, minimum, exit_code, outcome, advice):
    plan = make_plan([Auto(), AOF()], min_robust_accuracy=minimum, split="test")
    client = Mock()
    client.audit.return_value = Mock(
        warnings=[], result=make_result(plan, lambda run, *_: 4 if run.is_auto else 20)
    )
    monkeypatch.setattr(audit, "connect_to_service", lambda url: nullcontext(client))
    result = CliRunner().invoke(
        app, ["audit", "shapes", "--gate", "linf:0.01", "--min-robust-accuracy", str(minimum)]
    )
    client.audit.assert_called_once_with(dataset="shapes", gate="linf:0.01", min_robust_accuracy=minimum)
    *_, outside_line, verdict_line = result.stdout.splitlines()
    assert result.exit_code == exit_code
    assert outside_line.startswith("Stronger, but outside the gate: at point-l2 0.18 (aof)")
    assert verdict_line.startswith(f"{outcome}: net has a robust accuracy of 80.0%")
    assert verdict_line.endswith(f"Budget: linf 0.01. Split: test. Shapes: 20.{advice}")


@pytest.mark.parametrize(
    ("option", "value", "is_refused"),
    [("--gate", "linf:0.01", False), ("--gate", "linf:0.05", True), ("--min-robust-accuracy", "0.9", True)],
)
def test_resume_refuses_other_verdict_options(monkeypatch, option, value, is_refused):
    client = Mock()
    client.job.return_value = Mock(warnings=[], result=make_result(make_plan([Auto()])))
    client.job.return_value.job.spec = {"gate": {"kind": "linf", "size": 0.01}, "min_robust_accuracy": None}
    monkeypatch.setattr(audit, "connect_to_service", lambda url: nullcontext(client))
    result = CliRunner().invoke(app, ["audit", "--resume", "id", option, value])
    assert (isinstance(result.exception, InputError), result.exit_code != 0) == (is_refused, is_refused)
