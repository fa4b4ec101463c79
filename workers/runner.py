"""Claim a task, execute it and commit its output. Both deployments use this."""

import logging
import multiprocessing
import os
import time
from contextlib import suppress
from typing import IO

import torch
from sqlalchemy import select
from sqlalchemy.exc import DBAPIError, OperationalError
from sqlalchemy.orm import undefer

from pointproof.attacks.cancellation import use_cancellation_check
from pointproof.attacks.journal import use_journal
from pointproof.errors import PointproofError
from pointproof.evaluation.memory import limit_batch_size
from pointproof.logs import configure_logs
from pointproof.networks.model import Model
from pointproof.planning.costs import get_task_scale
from pointproof.planning.plans import AuditPlan, ModelVersion
from pointproof.runtime import configure_process
from pointproof.settings import Settings
from pointproof.store import checkpoints, jobs, tasks, workers
from pointproof.store.database import Database, is_disk_full_error
from pointproof.store.scheduler import PredictionOrder
from pointproof.store.tables import JobRow
from pointproof.store.usage import QuotaChecker

from .device import describe_worker, verify_device
from .handlers import TaskContext, handle_task
from .heartbeat import LeaseHeartbeat
from .model_cache import ModelCache
from .prediction_process import PredictionProcessMonitor
from .startup import StartupReport
from .sweeper import start_periodic_thread
from .time_slices import TaskYielded, TimeSlicer

_PREDICTION_CHECK_SECONDS = 0.25

_logger = logging.getLogger(__name__)


class Runner:
    def __init__(self, settings: Settings, worker_name: str, predictions_only: bool = False) -> None:
        self._settings, self._predictions_only = settings, predictions_only
        self.worker = describe_worker(worker_name, settings.device)
        self.database = Database(settings)
        self._model_cache = ModelCache(self.database, settings)
        self._quota_checker = QuotaChecker(settings.quota_bytes)
        self._prediction_seconds = 0.0
        self.turn_start_time: float | None = None
        """When the running task was claimed, by `time.monotonic`."""

    def register(self) -> None:
        with self.database.write() as session:
            workers.register_worker(session, self.worker, self._settings.lease_seconds)

    def run_next_task(self) -> bool:
        """Execute the next task until it ends or yields. Return False if none could be claimed."""
        # Predictions go first, but a stream of them lets another task through after each time slice.
        order: PredictionOrder = (
            "first" if self._prediction_seconds < self._settings.slice_seconds else "last"
        )
        try:
            if claim := tasks.claim_task(
                self.database,
                self.worker,
                self._settings.lease_seconds,
                "only" if self._predictions_only else order,
            ):
                self.turn_start_time = time.monotonic()
                self._run_task(claim)
                self._prediction_seconds += time.monotonic() - self.turn_start_time
            if not (claim and claim.task.action == "predict" and order == "first"):
                self._prediction_seconds = 0
        except DBAPIError as error:
            if not _is_transient_error(error):
                raise
            # A claimed task is requeued when its lease expires.
            _logger.warning("database unavailable", extra={"cause": str(error.orig)})
            time.sleep(1)
            return False
        finally:
            self.turn_start_time = None
        return claim is not None

    def _run_task(self, claim: tasks.Claim) -> None:
        log_fields = {"job": claim.job_id, "task": claim.task_id, "action": claim.task.action}
        _logger.info("task started", extra=log_fields | {"worker": self.worker.name})
        try:
            start_time = time.monotonic()
            self._execute_and_commit(claim)
            _logger.info("task done", extra=log_fields | {"seconds": round(time.monotonic() - start_time, 3)})
        except TaskYielded:
            _logger.info("task yielded", extra=log_fields)
        except tasks.LeaseLostError:
            _logger.info("task aborted", extra=log_fields)
        except Exception as error:
            if isinstance(error, DBAPIError) and is_disk_full_error(error):
                message = "the database's disk is full: free some space, then resume the job"
            elif _is_transient_error(error):
                raise
            elif isinstance(error, PointproofError):
                message = str(error)
            else:
                message = f"{type(error).__name__}: {str(error)[:500]}"
            is_unexpected = not isinstance(error, PointproofError)
            _logger.warning("task failed", extra=log_fields | {"cause": message}, exc_info=is_unexpected)
            with suppress(tasks.LeaseLostError), self.database.write() as session:
                jobs.stop_job(session, tasks.lock_job_if_leased(session, claim), "failed", message)
                if not isinstance(error, PointproofError | DBAPIError):  # the checkpoint may be the cause
                    checkpoints.delete_checkpoint(session, claim.task_id)
            if isinstance(error, torch.AcceleratorError):
                os._exit(1)  # a CUDA context cannot recover; the parent starts a new process

    def _execute_and_commit(self, claim: tasks.Claim) -> None:
        settings, database = self._settings, self.database

        def get_model(model_version: ModelVersion) -> Model:
            with slicer.measure_loading():
                return self._model_cache.get_model(model_version)

        with LeaseHeartbeat(database, claim, settings.lease_seconds) as heartbeat:
            slicer = TimeSlicer(database, self.worker, claim, heartbeat, settings.slice_seconds)
            with database.read() as session:
                job = session.scalar(select(JobRow).filter_by(id=claim.job_id).options(undefer(JobRow.plan)))
            if job is None or self._resize_tasks(job, claim):
                raise tasks.LeaseLostError
            context = TaskContext(
                settings, database, get_model, self._quota_checker, claim, job, heartbeat.report_progress
            )
            with (
                use_journal(slicer.load_journal()),
                use_cancellation_check(heartbeat.check_lease),
                limit_batch_size(claim.max_batch_size),
            ):
                commit = handle_task(context)
            with database.write() as session:
                job = tasks.lock_job_if_leased(session, claim)
                commit(session, job)
                tasks.complete_task(session, job, claim, slicer.unsaved_seconds, slicer.loading_seconds)

    def _resize_tasks(self, job: JobRow, claim: tasks.Claim) -> bool:
        """Size an audit's tasks for the device type that took the first. Return True if they changed."""
        task_scale = get_task_scale(str(job.device_type))
        if job.kind != "audit" or job.plan["task_scale"] == task_scale:
            return False
        with self.database.write() as session:
            locked_job = tasks.lock_job_if_leased(session, claim)
            if jobs.has_finished_task(session, job.id):  # it was started by an earlier release
                return False
            locked_job.plan = job.plan | {"task_scale": task_scale}
            jobs.replace_tasks(session, locked_job, AuditPlan.model_validate(locked_job.plan).build_tasks())
        return True


def start_runner(
    settings: Settings, worker_name: str, report_file: IO[str], predictions_only: bool = False
) -> Runner | None:
    """Configure this process as a worker, verify its device and write a StartupReport to `report_file`.

    Returns None if the device is unusable.
    """
    configure_logs(settings.log_level)
    configure_process(settings.threads)
    # Under the default `forkserver` method, Numba creates a named semaphore, which a killed process leaks.
    multiprocessing.set_start_method("spawn", force=True)
    report = StartupReport(gpu_count=torch.cuda.device_count() if torch.cuda.is_available() else 0)
    try:
        verify_device(settings.device)
    except PointproofError as error:
        report.error = str(error)
    runner = None if report.error else Runner(settings, worker_name, predictions_only)
    if runner and not predictions_only:
        with suppress(DBAPIError):
            runner.register()
        start_periodic_thread(runner.register, settings.lease_seconds / 4)
        monitor = PredictionProcessMonitor(settings, runner.database, lambda: runner.turn_start_time)
        start_periodic_thread(monitor.check_process, _PREDICTION_CHECK_SECONDS)
    print(report.model_dump_json(), file=report_file, flush=True)
    return runner


def _is_transient_error(error: Exception) -> bool:
    # A connection that Postgres closed for an idle transaction raises InternalError.
    return isinstance(error, OperationalError) or (
        isinstance(error, DBAPIError) and error.connection_invalidated
    )
