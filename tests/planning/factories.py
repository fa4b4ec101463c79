"""Plans of audits on a data set that has names and labels, but no shapes."""

from pointproof.planning.planner import plan_audit, resolve_zoo_model
from pointproof.planning.selection import DatasetEntry, Selection, select_entries
from pointproof.specs.base import parse_spec
from pointproof.specs.jobs import AuditOptions

MODEL = "pointnet-modelnet40"
OTHER_MODEL = "dgcnn-modelnet40"
ENTRIES = [
    DatasetEntry(f"{label}_{index}", label, digest=f"{label}{index}")
    for label, shape_count in {"chair": 60, "table": 30, "bed": 10}.items()
    for index in range(shape_count)
]


def select_test_entries(**fields):
    options = parse_spec(AuditOptions, fields)
    return Selection("set", "", *select_entries(ENTRIES, None, [resolve_zoo_model(MODEL).card], options))


def plan_test_audit(sources=(MODEL,), external=False, task_scale=1, **fields):
    options, selection = parse_spec(AuditOptions, fields), select_test_entries(**fields)
    return plan_audit(options, sources, selection, resolve_zoo_model, external, task_scale)
