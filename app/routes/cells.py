"""An audit's heat maps, the shapes behind each of their cells, and its corrupted clouds."""

from dataclasses import asdict
from functools import partial
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Path, Query

from pointproof.analysis.cell_shapes import find_query_run, iterate_cell_shapes
from pointproof.analysis.corrupted_samples import find_corrupted_sample, regenerate_sample
from pointproof.planning.plans import AuditPlan
from pointproof.report.grid_sections import build_grid_sections
from pointproof.specs.base import Reference
from pointproof.specs.cell_shapes import CellQuery, CellShape, GridSection
from pointproof.specs.corruption_kinds import BENCHMARKS, CORRUPTION_KINDS, Measure
from pointproof.specs.results import Result
from pointproof.specs.status import Page
from pointproof.store import jobs, records

from ..dependencies import JobId, Owner, ServiceDep
from ..downloads import SampleWithPlan, add_cloud_routes
from ..serializers import load_audit_result
from .jobs import Cursor, PageSize

router = APIRouter(tags=["audits"])

CORRUPTED_SAMPLE_PATH = "/{job_id}/corruptions/{model}/{index}/{position}"
_PathIndex = Annotated[int, Path(ge=0, lt=2**31)]


class CellPageQuery(CellQuery):
    counted: bool = True
    """False lists the other shapes of the rate's `of`."""
    limit: PageSize = 100
    cursor: Cursor = None


class CorruptionKindInfo(Result):
    name: str
    description: str
    """What it does, with `{}` for the size."""
    measure: Measure
    sizes: list[float]
    """The size at each severity."""
    max_size: float


class CorruptionCatalog(Result):
    benchmarks: dict[str, tuple[str, ...]]
    kinds: list[CorruptionKindInfo]


@router.get("/corruptions")
def list_corruptions(_: Owner) -> CorruptionCatalog:
    """What an audit's `corruptions` may name."""
    kinds = [CorruptionKindInfo(name=name, **asdict(kind)) for name, kind in CORRUPTION_KINDS.items()]
    return CorruptionCatalog(benchmarks=BENCHMARKS, kinds=kinds)


@router.get("/audits/{job_id}/grids")
def get_grids(service: ServiceDep, owner: Owner, job_id: JobId) -> list[GridSection]:
    """The report's heat maps. While the audit runs, they show partial results."""
    with service.database.read() as session:
        return build_grid_sections(load_audit_result(session, jobs.get_job(session, owner, "audit", job_id)))


@router.get("/audits/{job_id}/cell-shapes")
def list_cell_shapes(
    service: ServiceDep, owner: Owner, job_id: JobId, query: Annotated[CellPageQuery, Query()]
) -> Page[CellShape]:
    """The shapes that one cell of the grids counts. A `cursor` is the position to start from."""
    with service.database.read() as session:
        job = jobs.get_job(session, owner, "audit", job_id)
        plan, load_result = AuditPlan.model_validate(job.plan), partial(load_audit_result, session, job)
        filters = [records.filter_from_cursor(min(query.cursor or 0, plan.shapes), 0)]
        if (run_index := find_query_run(plan, query)) is not None:
            filters.append(records.filter_by_run(run_index))
        samples = records.iterate_samples(session, job_id, *filters)
        matches = iterate_cell_shapes(plan, query, samples, load_result, query.counted)
        shapes = list(islice(matches, query.limit + 1))
    return Page(items=shapes[: query.limit], next=shapes[-1].position if len(shapes) > query.limit else None)


def load_corrupted_sample(
    service: ServiceDep,
    owner: Owner,
    job_id: JobId,
    model: Reference,
    index: _PathIndex,
    position: _PathIndex,
) -> SampleWithPlan:
    with service.database.read() as session:
        plan = AuditPlan.model_validate(jobs.get_job(session, owner, "audit", job_id).plan)
        samples = records.iterate_samples(session, job_id, records.filter_by_positions([position]))
        sample = find_corrupted_sample(plan, samples)
        [source] = records.load_inputs(session, job_id, [position])
    return regenerate_sample(plan, source, sample, model, index), plan


add_cloud_routes(router, f"/audits{CORRUPTED_SAMPLE_PATH}", load_corrupted_sample)
