"""A worker whose device is unusable claims no task, and exits with the cause."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from pointproof.workers.device import verify_device
from pointproof.workers.embedded import WorkerSupervisor

from pointproof.errors import PointproofError
from pointproof.service import start_private_service
from pointproof.settings import Settings
from pointproof.store.database import open_database
from pointproof.store.tables import JobRow
from tests.service.servers import wait_until
from tests.store.factories import add_job, count_rows

# No machine has this many GPUs, so the device is unusable with or without CUDA.
UNUSABLE_DEVICE = "cuda:99"
EXPECTED_ERROR = f"Error: device '{UNUSABLE_DEVICE}' is unusable with torch"


@pytest.mark.parametrize("device", [UNUSABLE_DEVICE, "meta", "gpu"])
def test_verify_device_names_the_device_and_the_setting(device):
    with pytest.raises(PointproofError, match=rf"'{device}' is unusable.*Error: .*POINTPROOF_DEVICE"):
        verify_device(device)


def test_serve_exits_with_the_cause(deploy):
    service = deploy(api=False, POINTPROOF_DEVICE=UNUSABLE_DEVICE)
    process = service.run_command("serve", "--port", service.port)
    assert process.returncode == 2
    assert process.stderr.startswith(EXPECTED_ERROR)


def test_command_exits_with_the_cause_and_queues_no_job(deploy, chair_file):
    service = deploy(api=False, POINTPROOF_DEVICE=UNUSABLE_DEVICE)
    process = service.run_command("predict", chair_file)
    assert process.returncode == 2
    assert process.stderr.startswith(EXPECTED_ERROR)
    assert service.fetch_rows("SELECT id FROM jobs") == []


def test_celery_worker_exits_with_the_cause_and_never_passes_its_check(deploy):
    service = deploy("distributed", workers=0, api=False, POINTPROOF_DEVICE=UNUSABLE_DEVICE)
    service.database.migrate()
    add_job(service.database)
    worker = service.start_process("worker")
    wait_until(worker.children)
    assert service.run_command("worker", "--check").returncode == 2
    assert worker.wait(120) == 2
    assert EXPECTED_ERROR in service.log_path.read_text()
    assert service.fetch_rows("SELECT status, worker FROM tasks") == [("queued", None)]


def test_interrupt_while_the_worker_starts_queues_no_job(monkeypatch, chair_file):
    post_is_waiting, block_exited = threading.Event(), threading.Event()

    def wait_for_slow_worker(supervisor):
        post_is_waiting.set()
        block_exited.wait()
        time.sleep(0.2)

    monkeypatch.setattr(WorkerSupervisor, "check_workers", wait_for_slow_worker)
    with ThreadPoolExecutor() as pool, start_private_service() as client:
        pool.submit(client.predict, chair_file)
        assert post_is_waiting.wait(60)
        block_exited.set()
    assert count_rows(open_database(Settings()), JobRow) == 0
