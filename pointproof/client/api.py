"""The client's methods, one for each resource of the HTTP API."""

import io
import json
import os
import re
import tarfile
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, Self
from urllib.parse import quote

from pydantic_core import to_jsonable_python

from pointproof.client.jobs import AuditHandle, JobHandle, iterate_pages
from pointproof.client.transport import Transport
from pointproof.errors import InputError, PointproofError
from pointproof.specs.base import DATASET_REFERENCE
from pointproof.specs.cards import Card
from pointproof.specs.files import load_audit_options
from pointproof.specs.results import AttackResult, DatasetResult, ModelResult, PredictionResult
from pointproof.specs.status import JobKind, Status, Usage
from pointproof.specs.voting import parse_voting_defense

_FilePart = tuple[str, IO[bytes]]


class Client:
    """A connection to a Pointproof service.

    Keyword arguments of the methods that post a job are the fields of its spec, as in the HTTP API.

    Args:
        api_key: By default, the environment's `POINTPROOF_API_KEY`.
        retry_seconds: How long to retry a request while the service restarts or is busy.
    """

    def __init__(
        self, url: str = "http://localhost:8000", api_key: str | None = None, retry_seconds: float = 60
    ) -> None:
        self._transport = Transport(url, api_key or os.environ.get("POINTPROOF_API_KEY"), retry_seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def attack(self, shape: Any, **spec: Any) -> JobHandle[AttackResult]:
        """Attack a file or a directory of frames, given by its path, or an (N, 3) array of points."""
        with _open_shape(shape) as file_part:
            return self._post_file("attack", file_part, spec)

    def predict(self, shape: Any, **spec: Any) -> JobHandle[PredictionResult]:
        """Classify a file or a directory of frames, given by its path, or an (N, 3) array of points."""
        with _open_shape(shape) as file_part:
            return self._post_file("prediction", file_part, spec)

    def certify(self, shape: Any, method: Any = "smooth-l2", **spec: Any) -> JobHandle[PredictionResult]:
        """Classify as `predict` does, by the vote of `method`. The result has a `certificate`."""
        return self.predict(shape, defenses=[parse_voting_defense(method)], **spec)

    def add_model(self, source: Any = None, **card: Any) -> ModelResult:
        """Upload a model, and return once it can be used.

        Args:
            source: A torch module, or the path of a checkpoint, an ONNX file or a directory that
                `pointproof train` wrote. A plug-in with no weights needs none.
            card: The fields of its card. `name` and `classes` are needed, unless the directory has a card.
        """
        from pointproof.networks.packaging import package_model

        packaged_card, weights = package_model(source, card)
        # The service detects these two fields only if they are omitted.
        unstated_fields = {"layout", "output"} - packaged_card.model_fields_set
        spec = {name: value for name, value in packaged_card if name not in unstated_fields}
        job: JobHandle[ModelResult] = self._post_file("model", ("weights", io.BytesIO(weights)), spec)
        return job.wait().result

    def download_model(self, model: str, directory: str | Path) -> None:
        """Save a model's card and weights in `directory`, which `load_model` and `harden` then take."""
        from pointproof import zoo

        card = self._transport.request_json("GET", f"/models/{quote(model, safe='@')}")
        reference = f"{card['name']}@{card['version']}" if card["version"] else card["name"]
        Path(directory).mkdir(parents=True, exist_ok=True)
        with self._transport.stream_download(f"/models/{reference}/weights") as chunks:
            Path(directory, zoo.WEIGHTS_FILENAME).write_bytes(b"".join(chunks))
        fields = {key: value for key, value in card.items() if key in Card.model_fields}
        Path(directory, zoo.CARD_FILENAME).write_text(json.dumps(fields, indent=1), "utf-8")

    def add_dataset(
        self, path: str | Path, name: str | None = None, sequences: bool = False
    ) -> JobHandle[DatasetResult]:
        """Upload a directory, zip or tar of class directories, an NPZ or HDF5 file, or a `path,label` CSV.

        With `sequences`, the files in a directory are the frames of one sequence.
        """
        with _open_dataset(Path(path), sequences) as file_part:
            return self._post_file("dataset", file_part, {"name": name, "sequences": sequences or None})

    def audit(
        self, dataset: str | Path | None = None, models: str | Sequence[str] = (), **spec: Any
    ) -> AuditHandle:
        """Audit a data set: the name of one that the service has, or a path, which is uploaded first.

        `suite` and `baseline` may be paths too, and so may `adversarial`, like `dataset`. `sequences` is
        as in `add_dataset`.
        """
        resolve_dataset = partial(self._resolve_dataset, sequences=spec.pop("sequences", False))
        spec = load_audit_options(spec) | {
            "dataset": dataset,
            "models": [models] if isinstance(models, str) else models,
        }
        for key in "dataset", "adversarial":
            if key == "adversarial" and isinstance(spec.get(key), Mapping):
                spec[key] = {name: resolve_dataset(value) for name, value in spec[key].items()}
            elif spec.get(key) is not None:
                spec[key] = resolve_dataset(spec[key])
        return AuditHandle(
            self._transport,
            "audit",
            self._transport.request_json("POST", "/audits", json=_serialize_spec(spec)),
        )

    def job(self, kind: JobKind, job_id: str) -> JobHandle[Any]:
        return self._create_handle(kind, self._transport.request_json("GET", f"/{kind}s/{job_id}"))

    def jobs(self, kind: JobKind, status: Status | None = None) -> Iterator[JobHandle[Any]]:
        """Your jobs of one kind, newest first."""
        path = "/models/uploads" if kind == "model" else f"/{kind}s"
        return (
            self._create_handle(kind, job) for job in iterate_pages(self._transport, path, {"status": status})
        )

    def models(self) -> list[dict[str, Any]]:
        """The cards of the zoo and of your own models."""
        return list(self._transport.request_json("GET", "/models"))

    def methods(self) -> dict[str, Any]:
        """The attacks and defenses with their parameters, and the suites."""
        return dict(self._transport.request_json("GET", "/methods"))

    def usage(self) -> Usage:
        """Your stored bytes, and your storage quota."""
        return Usage.model_validate(self._transport.request_json("GET", "/usage"))

    def _resolve_dataset(self, dataset: str | Path, sequences: bool) -> str:
        """Return a reference to `dataset`. An existing path, or anything but a name, is uploaded first."""
        if (
            isinstance(dataset, str)
            and re.fullmatch(DATASET_REFERENCE, dataset)
            and not Path(dataset).exists()
        ):
            return dataset
        with _open_dataset(Path(dataset), sequences) as file_part:
            job = self._post_file("dataset", file_part, {"sequences": sequences or None}, reuse=True)
        try:
            uploaded = job.wait().result
        except KeyboardInterrupt:  # the caller has no handle with which to cancel it
            with suppress(PointproofError):
                job.cancel()
            raise
        return f"{uploaded.name}@{uploaded.version}"

    def _post_file(
        self, kind: JobKind, file_part: _FilePart, spec: dict[str, Any], **query: Any
    ) -> JobHandle[Any]:
        form = {"spec": json.dumps(_serialize_spec(spec))}
        return self._create_handle(
            kind,
            self._transport.request_json(
                "POST", f"/{kind}s", files={"file": file_part}, data=form, params=query
            ),
        )

    def _create_handle(self, kind: JobKind, document: Any) -> JobHandle[Any]:
        return (AuditHandle if kind == "audit" else JobHandle)(self._transport, kind, document)


def _serialize_spec(spec: dict[str, Any]) -> Any:
    """Return JSON-compatible fields, omitting None. NumPy values become lists and scalars."""
    fields = {key: value for key, value in spec.items() if value is not None}
    _reject_callables(fields)
    return to_jsonable_python(fields, fallback=lambda value: value.tolist())


def _reject_callables(value: Any) -> None:
    if callable(value):
        raise InputError("the service runs no client's functions: use `pointproof.audit`, or a plug-in")
    for item in (
        value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    ):
        _reject_callables(item)


@contextmanager
def _open_shape(shape: Any) -> Iterator[_FilePart]:
    if isinstance(shape, str | os.PathLike) and Path(shape).is_dir():
        with _open_dataset(Path(shape), sequences=True) as file_part:
            yield file_part
    elif isinstance(shape, str | os.PathLike):
        with _open_file(Path(shape)) as file:
            yield Path(shape).name, file
    else:
        import numpy as np

        np.save(buffer := io.BytesIO(), np.asarray(shape))
        yield "points.npy", buffer


@contextmanager
def _open_dataset(path: Path, sequences: bool) -> Iterator[_FilePart]:
    """Open a data set for upload. A directory, or a CSV manifest with its files, is archived first."""
    from pointproof.shapes.manifests import MANIFEST_EXTENSIONS, write_manifest_archive

    is_manifest = path.is_file() and path.suffix[1:].lower() in MANIFEST_EXTENSIONS
    if not (is_manifest or path.is_dir()):
        with _open_file(path) as file:
            yield path.name, file
        return
    with tempfile.TemporaryFile() as file:
        if is_manifest:
            write_manifest_archive(path, file, sequences)
        else:
            _write_directory_archive(path, file)
        file.flush()  # httpx takes the length from the file system
        yield f"{path.stem}.zip" if is_manifest else f"{path.resolve().name}.tar", file


def _write_directory_archive(directory: Path, file: IO[bytes]) -> None:
    """Write a tar of `directory`, without hidden files. It depends only on file names and contents."""

    def normalize_entry(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        if "/." in f"/{entry.name}":
            return None
        return entry.replace(mtime=0, mode=0o755, uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(fileobj=file, mode="w", dereference=True) as archive:
        for child in sorted(directory.iterdir()):
            archive.add(child, child.name, filter=normalize_entry)


def _open_file(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
