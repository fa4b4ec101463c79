"""Real processes are killed, frozen and restarted while a worker is in the middle of a task."""

import json
import os
import signal
from contextlib import contextmanager

import psutil
import pytest

import pointproof
from tests.factories import make_test_clouds
from tests.service.conftest import open_deployment
from tests.service.deployment import MODEL, is_alive
from tests.service.servers import wait_until

AUDIT_SPEC = {
    "dataset": "furniture",
    "models": MODEL,
    "attacks": [{"name": "pgd", "steps": 2}, "fault-injection", "noise"],
    "defenses": ["srs"],
    "limit": 6,
    "batch_size": 2,
    "low_frequencies": [],
    "check_accuracy": False,
}


def _start_deployment(request, kind, fault_plugin_path, furniture):
    with open_deployment(
        request,
        kind,
        PYTHONPATH=fault_plugin_path,
        POINTPROOF_LEASE_SECONDS="4",
        POINTPROOF_SLICE_SECONDS="0.2",
    ) as service:
        service.client.add_dataset(furniture).wait()
        service.expected_rows = load_audit_rows(service, service.client.audit(**AUDIT_SPEC).wait())
        yield service


@pytest.fixture(scope="module")
def embedded(request, fault_plugin_path, furniture):
    yield from _start_deployment(request, "embedded", fault_plugin_path, furniture)


@pytest.fixture(scope="module")
def distributed(request, fault_plugin_path, furniture):
    yield from _start_deployment(request, "distributed", fault_plugin_path, furniture)


@pytest.fixture(params=["embedded", "distributed"])
def deployment(request):
    return request.getfixturevalue(request.param)


def load_audit_rows(service, job):
    """Return all that an audit stored. Clouds are compared by digest."""
    clouds = "SELECT position, run, clean_digest, adversarial_digest, sample FROM clouds"
    scores = "SELECT position, run, number, model, evaluation FROM scores"
    rows = [
        service.fetch_rows(f"{query} WHERE job_id = :id ORDER BY 1, 2, 3", id=job.id)
        for query in (clouds, scores)
    ]
    assert len(rows[0]) >= 6 * 4
    return rows, job.result


def unblock_workers(service):
    for path in service.directory.glob("block*"):
        path.unlink()


@contextmanager
def submit_blocked_job(service, submit_job):
    """Yield the job that `submit_job` creates, and the process that is blocked in one of its tasks."""
    (service.directory / "block").touch()
    try:
        job = submit_job()
        marker_path = wait_until(lambda: next(service.directory.glob("blocked-*"), None))
        yield job, psutil.Process(int(marker_path.name.removeprefix("blocked-")))
    finally:
        unblock_workers(service)


@contextmanager
def inject_fault_during_audit(service):
    """The block injects a fault. The audit's rows must then equal those of a fault-free audit."""
    with submit_blocked_job(service, lambda: service.client.audit(**AUDIT_SPEC)) as (job, worker):
        assert 0 < job.refresh().job.progress < 1
        yield job, worker
    assert load_audit_rows(service, job.wait(timeout=120)) == service.expected_rows


def submit_attack(service, mode="wait"):
    return service.client.attack(
        make_test_clouds()[0], model=MODEL, attack={"name": "fault-injection", "mode": mode}
    )


def count_crashes(service, job):
    return service.fetch_rows("SELECT sum(crashes) FROM tasks WHERE job_id = :id", id=job.id)[0][0]


def find_log_records(service, message, job):
    return [
        line for line in service.read_log_records() if (line["message"], line.get("job")) == (message, job.id)
    ]


@contextmanager
def assert_children_exit(process):
    process_tree = [process, *process.children(recursive=True)]
    yield
    wait_until(lambda: not any(map(is_alive, process_tree)))


def test_task_is_retried_after_the_child_process_is_killed(deployment):
    with inject_fault_during_audit(deployment) as (job, worker):
        worker.kill()
    assert count_crashes(deployment, job) >= 1


def test_task_is_retried_after_the_worker_is_killed(distributed):
    with inject_fault_during_audit(distributed) as (job, worker):
        with assert_children_exit(worker.parent()):
            worker.parent().kill()
        distributed.replace_dead_workers()
    assert count_crashes(distributed, job) >= 1


def test_frozen_worker_loses_its_lease_and_discards_its_result(distributed):
    with inject_fault_during_audit(distributed) as (job, worker):
        frozen = [worker.parent(), worker]
        for process in frozen:
            process.suspend()
        unblock_workers(distributed)
        job.wait(timeout=120)
        for process in frozen:
            process.resume()
        wait_until(lambda: find_log_records(distributed, "task aborted", job))


def test_frozen_embedded_worker_is_replaced(embedded):
    with inject_fault_during_audit(embedded) as (job, worker):
        worker.suspend()
        wait_until(lambda: not is_alive(worker))
    assert count_crashes(embedded, job) == 1


def test_audit_continues_after_the_api_is_killed(deployment):
    """In the embedded deployment, that is the whole service."""
    with inject_fault_during_audit(deployment):
        with assert_children_exit(deployment.api):
            deployment.api.kill()
        deployment.start_api()


def test_jobs_survive_a_redis_restart(distributed):
    with inject_fault_during_audit(distributed):
        distributed.redis.stop()
        queued_attack = submit_attack(distributed)
        assert distributed.http.get("/ready").is_success
        unblock_workers(distributed)
        wait_until(lambda: not distributed.fetch_rows("SELECT 1 FROM tasks WHERE status = 'running'"))
        distributed.redis.start()
    assert queued_attack.wait(timeout=60).result.clean.label == "chair"


def test_jobs_survive_a_postgres_restart(distributed, postgres):
    with inject_fault_during_audit(distributed) as (job, _):
        postgres.stop()
        try:
            unblock_workers(distributed)  # so that the task's commit fails
            wait_until(lambda: "database unavailable" in distributed.log_path.read_text())
            responses = [distributed.http.get(path) for path in ("/ready", f"/audits/{job.id}", "/health")]
        finally:
            postgres.start()
    assert [response.status_code for response in responses] == [503, 503, 200]
    assert "Retry-After" in responses[1].headers


def test_sigterm_requeues_the_task_before_its_lease_expires(deployment):
    with inject_fault_during_audit(deployment) as (job, worker):
        with assert_children_exit(worker.parent()):
            worker.parent().terminate()
        # An expired lease would have counted as a crash.
        assert [line["crashes"] for line in find_log_records(deployment, "task requeued", job)][:1] == [0]
        deployment.replace_dead_workers() if deployment.workers else deployment.start_api()


def test_long_poll_gets_a_response_at_shutdown(distributed):
    with submit_blocked_job(distributed, lambda: submit_attack(distributed)) as (job, _):
        with distributed.connect() as connection:
            connection.sendall(f"GET /attacks/{job.id}?wait=600 HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            job.refresh()  # once this returns, the server has read the long poll
            distributed.api.terminate()
            response = connection.makefile("rb").read()
        distributed.api.wait()
        distributed.start_api()
    assert response.startswith(b"HTTP/1.1 200")
    assert json.loads(response.partition(b"\r\n\r\n")[2])["status"] == "running"


def test_job_fails_after_three_crashes(deployment):
    job = submit_attack(deployment, "crash")
    with pytest.raises(pointproof.JobFailedError, match="a worker crashed or hung on one task 3 times"):
        job.wait(timeout=200)
    assert len(find_log_records(deployment, "task started", job)) == 3
    metrics = deployment.http.get("/metrics").text
    assert 'pointproof_jobs{kind="attack",status="failed"} 1.0' in metrics
    assert float(metrics.partition("\npointproof_task_crashes ")[2].split()[0]) >= 3


@pytest.mark.parametrize("mode", ["out_of_memory", "killed_for_memory"])
def test_out_of_memory_halves_the_batch_and_is_recorded(deployment, mode):
    options = {"attacks": [{"name": "fault-injection", "mode": mode}], "batch_size": 6}
    job = deployment.client.audit(**AUDIT_SPEC | options).wait(timeout=120)
    assert [sample.provenance.batch_size for sample in job.samples(run=1)] == [3] * 6
    assert 3 in {worker.batch_size for worker in job.result.provenance.workers}


def test_killed_attack_resumes_from_its_checkpoint(deployment):
    def submit_long_attack():
        return deployment.client.attack(make_test_clouds()[0], model=MODEL, attack="transfer:steps=400")

    def load_saved_progress():
        return [row.progress for row in deployment.fetch_rows("SELECT progress FROM checkpoints")]

    expected_cloud, job = submit_long_attack().wait().points(), submit_long_attack()
    [saved_progress] = wait_until(load_saved_progress)
    for process in deployment.list_worker_processes():
        process.kill()
    wait_until(lambda: find_log_records(deployment, "task requeued", job))
    assert job.refresh().job.progress >= saved_progress > 0
    assert (job.wait(timeout=120).points() == expected_cloud).all()


def test_prediction_is_served_while_every_worker_is_in_an_attack_that_never_yields(deployment):
    worker_count = len(deployment.workers) or 1
    with submit_blocked_job(
        deployment, lambda: [submit_attack(deployment, "hang") for _ in range(worker_count)]
    ) as (jobs, _):
        wait_until(lambda: len(list(deployment.directory.glob("blocked-*"))) == worker_count)
        prediction = deployment.client.predict(make_test_clouds()[0], model=MODEL)
        assert "after your attack" in prediction.job.waiting_for
        assert prediction.wait(timeout=120).result.label == "chair"
        assert {job.refresh().status for job in jobs} == {"running"}
    for job in jobs:
        job.wait(timeout=60)


def test_closing_the_terminal_cancels_the_commands_job(deployment, chair_file):
    (deployment.directory / "block").touch()
    controller, terminal = os.openpty()
    arguments = "attack", str(chair_file), "--attack", "fault-injection", "--url", deployment.url
    try:
        # Under `nohup`, the command would inherit an ignored SIGHUP.
        previous_handler = signal.signal(signal.SIGHUP, signal.SIG_DFL)
        command = deployment.start_process(*arguments, output=terminal)
        signal.signal(signal.SIGHUP, previous_handler)
        os.close(terminal)
        os.set_blocking(controller, False)
        wait_until(lambda: b"%" in os.read(controller, 2**16), ignored_exceptions=BlockingIOError)  # the bar
        os.close(controller)
        for _ in "shell", "kernel":
            command.send_signal(signal.SIGHUP)
        command.wait()
        assert next(deployment.client.jobs("attack")).status == "canceled"
    finally:
        unblock_workers(deployment)


def test_cancel_aborts_the_running_task(deployment):
    with submit_blocked_job(deployment, lambda: submit_attack(deployment)) as (job, worker):
        assert job.cancel().status == "canceled"
        wait_until(lambda: find_log_records(deployment, "task aborted", job))
        assert is_alive(worker)


def test_hung_task_is_stopped_by_ending_its_process(embedded):
    with submit_blocked_job(embedded, lambda: submit_attack(embedded, "hang")) as (job, worker):
        job.cancel()
        wait_until(lambda: not is_alive(worker))
    assert job.resume().wait(timeout=120).result.clean.label == "chair"
