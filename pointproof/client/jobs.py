"""Handles for jobs in the service."""

import io
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

from pointproof.client.transport import Transport
from pointproof.errors import PointproofError
from pointproof.specs.audits import AuditResult
from pointproof.specs.cell_shapes import CellQuery, CellShape, GridSection
from pointproof.specs.results import AttackResult, Sample
from pointproof.specs.status import TERMINAL_STATUSES, Job, JobKind, Status, get_job_type


class JobFailedError(PointproofError):
    """A job failed or was canceled. The message is the service's, and `job` has the details."""

    def __init__(self, job: Job[Any]) -> None:
        super().__init__(job.error or f"the {job.kind} was {job.status}")
        self.job = job


class JobHandle[T]:
    """A job's last fetched state. `job` has every field of the API's response."""

    def __init__(self, transport: Transport, kind: JobKind, document: Any) -> None:
        self._transport, self._kind = transport, kind
        self.job: Job[T] = get_job_type(kind).model_validate(document)

    def __repr__(self) -> str:
        return f"<{self._kind} {self.id}: {self.status}>"

    @property
    def id(self) -> str:
        return self.job.id

    @property
    def status(self) -> Status:
        return self.job.status

    @property
    def warnings(self) -> list[str]:
        return self.job.warnings

    @property
    def result(self) -> T:
        if self.job.result is None:
            raise PointproofError(
                f"this {self._kind} is {self.status}, and has no fetched result: call `wait()`"
            )
        return self.job.result

    def refresh(self) -> Self:
        return self._fetch_state("GET")

    def wait(self, timeout: float | None = None, on_progress: Callable[[Job[T]], None] | None = None) -> Self:
        """Return once the job has succeeded.

        Raises:
            JobFailedError: If it failed or was canceled.
            TimeoutError: After `timeout` seconds. The job keeps running.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        include_result = self._kind != "audit"  # an audit's partial result is expensive to compute
        while self.status not in TERMINAL_STATUSES:
            wait_seconds = 0.5 if on_progress else 30
            if deadline is not None and (wait_seconds := min(wait_seconds, deadline - time.monotonic())) <= 0:
                raise TimeoutError(f"{self!r} after {timeout} s")
            self._fetch_state("GET", params={"wait": wait_seconds, "result": include_result})
            if on_progress:
                on_progress(self.job)
        if self.status != "succeeded":
            raise JobFailedError(self.job)
        return self if self.job.result else self.refresh()

    def cancel(self) -> Self:
        return self._fetch_state("POST", "/cancel")

    def resume(self) -> Self:
        return self._fetch_state("POST", "/resume")

    def delete(self) -> None:
        self._transport.request_json("DELETE", self._path)

    def read(self, name: str = "adversarial.ply") -> bytes:
        """Return one of the job's files, such as `adversarial.npy`, `preview.png` or `report.html`."""
        with self._transport.stream_download(f"{self._path}/{name}") as chunks:
            return b"".join(chunks)

    def download(self, name: str = "adversarial.ply", to: str | Path | None = None) -> Path:
        """Save one of the job's files, by default under its own name, and return the path."""
        path = Path(to or Path(name).name)
        path = path / Path(name).name if path.is_dir() else path
        with self._transport.stream_download(f"{self._path}/{name}") as chunks, path.open("wb") as file:
            file.writelines(chunks)
        return path

    def points(self, which: str = "adversarial") -> Any:
        """Return an attack's `adversarial` or `clean` cloud, as an (N, 3) or (T, N, 3) NumPy array."""
        import numpy as np

        if isinstance(self.job.result, AttackResult) and self.job.result.input.frames:
            return np.load(io.BytesIO(self.read(f"{which}.npz")))["frames"]
        return np.load(io.BytesIO(self.read(f"{which}.npy")))

    @property
    def _path(self) -> str:
        return f"/{self._kind}s/{self.id}"

    def _fetch_state(self, method: str, action: str = "", **options: Any) -> Self:
        self.job = get_job_type(self._kind).model_validate(
            self._transport.request_json(method, self._path + action, **options)
        )
        return self


class AuditHandle(JobHandle[AuditResult]):
    def samples(self, **filters: Any) -> Iterator[Sample]:
        """Yield a sample for each shape and run. `filters` are `run`, `success`, `model` and `defense`."""
        return map(Sample.model_validate, iterate_pages(self._transport, f"{self._path}/samples", filters))

    def grids(self) -> list[GridSection]:
        """Return the report's heat maps. Each cell has a `query` for `cell_shapes`."""
        return [*map(GridSection.model_validate, self._transport.request_json("GET", f"{self._path}/grids"))]

    def cell_shapes(self, query: CellQuery | dict[str, Any], **options: Any) -> Iterator[CellShape]:
        """Yield the shapes that a rate counts or, with `counted=False`, its other shapes."""
        pages = iterate_pages(self._transport, f"{self._path}/cell-shapes", dict(query) | options)
        return map(CellShape.model_validate, pages)


def iterate_pages(transport: Transport, path: str, filters: dict[str, Any]) -> Iterator[Any]:
    filters = {key: value for key, value in filters.items() if value is not None}
    while True:
        page = transport.request_json("GET", path, params=filters)
        yield from page["items"]
        if page["next"] is None:
            return
        filters["cursor"] = page["next"]
