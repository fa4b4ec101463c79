"""The method catalog, health probes and metrics."""

import inspect
from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel
from sqlalchemy import select

from pointproof.specs.attacks import ATTACKS
from pointproof.specs.defenses import ALL_DEFENSES
from pointproof.specs.jobs import Suite
from pointproof.specs.methods import Method
from pointproof.specs.status import Usage
from pointproof.store.metrics import DatabaseCollector
from pointproof.store.usage import measure_usage
from pointproof.suites import list_suites

from ..dependencies import Owner, ServiceDep
from ..downloads import describe_download

router = APIRouter(tags=["service"])


class MethodInfo(BaseModel):
    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON Schema, with each parameter's default and bounds."""


class MethodCatalog(BaseModel):
    attacks: list[MethodInfo]
    defenses: list[MethodInfo]
    suites: list[Suite]


@router.get("/methods")
def list_methods(_: Owner) -> MethodCatalog:
    """The attacks and defenses, plug-ins included, and the suites."""
    return MethodCatalog(
        attacks=_describe_methods(ATTACKS),
        defenses=_describe_methods(ALL_DEFENSES),
        suites=list(list_suites().values()),
    )


def _describe_methods(specs: Mapping[str, type[Method]]) -> list[MethodInfo]:
    return [
        MethodInfo(name=name, description=inspect.getdoc(spec) or "", parameters=spec.model_json_schema())
        for name, spec in specs.items()
    ]


@router.get("/usage")
def get_usage(service: ServiceDep, owner: Owner) -> Usage:
    """Your stored bytes, and your storage quota."""
    with service.database.read() as session:
        return measure_usage(session, owner, service.settings.quota_bytes)


@router.get("/health", name="health")
async def get_health() -> dict[str, str]:
    """Liveness: the process is running."""
    return {"status": "ok"}


@router.get("/ready", name="ready")
def get_readiness(service: ServiceDep) -> dict[str, str]:
    """Readiness: the database responds, so jobs can be accepted, even while Redis is down."""
    with service.database.read() as session:
        session.execute(select(1))
    return {"status": "ready"}


@router.get("/metrics", name="metrics", **describe_download("text/plain"))
def get_metrics(service: ServiceDep, _: Owner) -> Response:
    """For Prometheus, with the operator's key. The gauges come from the database, so all processes agree."""
    return Response(generate_latest(DatabaseCollector(service.database)), media_type=CONTENT_TYPE_LATEST)
