"""Runs the audits in `audits.toml` through the library, and stores each result as JSON."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pointproof.specs.attack_base import AttackSpec
from pointproof.specs.audits import AuditResult
from pointproof.specs.defense_base import DefenseSpec
from pointproof.specs.files import read_document
from pointproof.specs.jobs import AuditOptions, AuditRequest

_DOCUMENT = read_document(Path(__file__).with_name("audits.toml"))
_DEFAULTS = _DOCUMENT.pop("defaults")
SPECS: dict[str, dict[str, Any]] = {name: _DEFAULTS | fields for name, fields in _DOCUMENT.items()}


@dataclass(frozen=True)
class RunOptions:
    """`datasets` maps `modelnet` and `faces` to paths. `limit` and `max_steps` override each audit's own."""

    datasets: dict[str, Path]
    output_directory: Path
    limit: int | None = None
    max_steps: int | None = None

    def get_result_path(self, name: str) -> Path:
        return self.output_directory / f"{name}.json"


def run_audit(name: str, options: RunOptions) -> None:
    import torch

    import pointproof

    start_time, request = time.monotonic(), AuditRequest.model_validate(SPECS[name])
    fields = {
        key: getattr(request, key) for key in request.model_fields_set & AuditOptions.model_fields.keys()
    }
    fields["limit"] = options.limit or request.limit
    fields["attacks"] = [limit_steps(attack, options.max_steps) for attack in request.attacks]
    if not any(attack.adaptive for attack in request.attacks):
        fields["defenses"] = [tuple(map(batch_defense, chain)) for chain in request.defenses]
    if torch.cuda.is_available():
        fields["batch_size"] = 256
    result = pointproof.audit(request.models, options.datasets[str(request.dataset)], **fields).result
    for entry in (*result.cells, *result.robust_accuracy):
        entry.classes = {}  # most of a result's size, and no table uses them
    temporary_path = options.get_result_path(name).with_suffix(".tmp")
    temporary_path.write_text(result.model_dump_json(), "utf-8")
    temporary_path.replace(options.get_result_path(name))
    print(f"{name}: {result.shapes} shapes in {time.monotonic() - start_time:.0f} s", flush=True)
    torch.cuda.empty_cache()


def limit_steps(attack: AttackSpec, max_steps: int | None) -> AttackSpec:
    if max_steps is None:
        return attack
    steps = max(max_steps // getattr(attack, "restarts", 1), 1)
    return attack.model_copy(update={"steps": steps}) if getattr(attack, "steps", 0) > steps else attack


def batch_defense(defense: DefenseSpec) -> DefenseSpec:
    """Return `defense`, marked so that it is scored in batches, with one seed for each batch.

    An audit scores a random defense one cloud at a time, so that a download reproduces its prediction. That
    leaves a GPU idle. The rates have the same distribution either way, as these attacks ignore the defense.
    """
    spec_type: Any = type(type(defense).__name__, (type(defense),), {"random": False, "__module__": __name__})
    return spec_type(**dict(defense))  # type: ignore[no-any-return]


def read_results(output_directory: Path) -> dict[str, AuditResult]:
    """Return the finished audits, in the order of `audits.toml`."""
    paths = {name: output_directory / f"{name}.json" for name in SPECS}
    return {
        name: AuditResult.model_validate_json(path.read_bytes())
        for name, path in paths.items()
        if path.exists()
    }
